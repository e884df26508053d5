"""Sidecar profiles beside a model's weights, and the presets of upstream's model families."""

import os
from pathlib import Path

from rlx_studio.errors import unknown

_DECODERS = ("llama32", "qwen3", "qwen35", "gemma")
_MODES = ("prefill", "decode", "encoder")


def family_preset(family: str, mode: str) -> str:
    """A family that upstream does not know takes LLaMA's presets."""
    if (step := mode.lower()) not in _MODES:
        raise unknown("mode", mode, _MODES)
    return step if step == "encoder" else f"{family if family in _DECODERS else 'llama32'}_{step}"


def sidecar_path(folder: Path, family: str) -> Path | None:
    """A dangling link counts as a sidecar, so that reading it fails aloud."""
    path = folder / f"{family}.rlx.toml"
    return path if os.path.lexists(path) else None


def sidecar_name(preset: str) -> str | None:
    """The file that upstream looks for, if it looks for one for the models of this preset."""
    family = "sam" if preset.startswith("sam") else preset.partition("_")[0]
    return f"{family}.rlx.toml" if family in (*_DECODERS, "sam") else None


def sidecar_of(model: Path, preset: str) -> Path | None:
    """The sidecar in a model's folder, or beside its file, that replaces the model's preset."""
    if not ((name := sidecar_name(preset)) and model.exists()):
        return None
    return sidecar_path(model if model.is_dir() else model.parent, name.partition(".")[0])
