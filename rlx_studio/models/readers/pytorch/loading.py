"""Building a checkpoint's module with transformers or timm.

The libraries get a parsed config and tensors from safetensors files, and never the repository, so
they have no code of its own to run and no pickle to load.
"""

import inspect
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file

from rlx_studio.models.model import DEFAULT_TOKENS

_IMAGE_SIDE = 224
_SAMPLES = 16000


class Port(NamedTuple):
    """An input, as the cache records it."""

    dtype: str
    shape: list[int]
    """Without the batch axis."""
    free: list[int]
    """The axes of `shape` that `--seq` sets."""


class Loaded(NamedTuple):
    module: torch.nn.Module
    ports: dict[str, Port]
    missing: set[str]
    """The weights that the checkpoint lacks."""


def from_timm(config: Mapping[str, Any], files: Sequence[Path]) -> Loaded:
    import timm

    options = {key: config[key] for key in ("num_classes", "global_pool") if key in config}
    options |= config.get("model_args", {})
    module = timm.model_entrypoint(config["architecture"])(pretrained=False, **options)
    missing = module.load_state_dict(_tensors(files), strict=False).missing_keys if files else ()
    pixels = Port("float32", list(config["pretrained_cfg"]["input_size"]), [1, 2])
    return Loaded(_Classifier(module), {"pixel_values": pixels}, {f"model.{x}" for x in missing})


def from_transformers(values: Mapping[str, Any], files: Sequence[Path]) -> Loaded:
    import transformers

    transformers.logging.disable_progress_bar()
    config = transformers.CONFIG_MAPPING[values["model_type"]].from_dict(dict(values))
    named = (config.architectures or [None])[0]
    kind = getattr(transformers, named) if named else transformers.MODEL_MAPPING[type(config)]
    # Left to the config, these could name kernels on the hub. Eager experts cannot be traced.
    options = {"attn_implementation": "eager", "dtype": torch.float32}
    options["experts_implementation"] = (
        "batched_mm" if kind._can_set_experts_implementation() else "eager"
    )
    if files:
        module, report = kind.from_pretrained(
            None, config=config, state_dict=_tensors(files), output_loading_info=True, **options
        )
    else:
        module, report = kind._from_config(config, **options), {"missing_keys": ()}
    picks_a_token = config.is_encoder_decoder and hasattr(module, "classification_head")
    wrapper = _LastEndToken if picks_a_token and hasattr(module, "model") else _Uncached
    ports = _ports(module, takes_a_target=config.is_encoder_decoder and not picks_a_token)
    return Loaded(wrapper(module), ports, {f"model.{x}" for x in report["missing_keys"]})


def _tensors(files: Sequence[Path]) -> dict[str, torch.Tensor]:
    return {name: tensor for file in files for name, tensor in load_file(file).items()}


def _ports(module: Any, takes_a_target: bool) -> dict[str, Port]:
    config, main = module.config, module.main_input_name
    takes = inspect.signature(module.forward).parameters
    positions = getattr(config.get_text_config(), "max_position_embeddings", None)
    tokens = Port("int64", [min(DEFAULT_TOKENS, positions or DEFAULT_TOKENS)], [0])
    source = getattr(config, "vision_config", None) or getattr(config, "encoder", config)
    ports = {}
    if main == "input_ids":
        ports = {name: tokens for name in (main, "attention_mask") if name in takes}
    if main == "input_values":
        ports[main] = Port("float32", [_SAMPLES], [0])
    if main == "input_features" and hasattr(source, "max_source_positions"):
        ports[main] = Port("float32", [source.num_mel_bins, 2 * source.max_source_positions], [])
    if main == "pixel_values" or hasattr(module, "visual_projection"):
        size = getattr(source, "image_size", _IMAGE_SIDE)
        sides = [size, size] if isinstance(size, int) else list(size)
        free = [] if ports or hasattr(source, "patch_size") else [1, 2]
        ports["pixel_values"] = Port("float32", [getattr(source, "num_channels", 3), *sides], free)
    if main not in ports:
        raise ValueError(f"Studio has no example of its input {main!r}; give one from a script")
    if takes_a_target and "decoder_input_ids" in takes:
        ports["decoder_input_ids"] = tokens
    return ports


class _Wrapper(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model


class _Classifier(_Wrapper):
    """With the names that transformers gives to an image classifier's input and output."""

    def forward(self, pixel_values: torch.Tensor) -> dict[str, torch.Tensor]:
        return {"logits": self.model(pixel_values)}


class _Uncached(_Wrapper):
    def forward(self, **inputs: torch.Tensor) -> dict[str, torch.Tensor]:
        caches = "use_cache" in inspect.signature(self.model.forward).parameters
        outputs = self.model(**inputs, return_dict=True, **{"use_cache": False} if caches else {})
        return {name: x for name, x in outputs.items() if torch.is_tensor(x)}


class _LastEndToken(_Wrapper):
    """BART's classifier, which reads the last end token of each row.

    transformers selects that by a boolean mask, whose result has a data-dependent shape.
    """

    def forward(self, input_ids: torch.Tensor, **others: torch.Tensor) -> dict[str, torch.Tensor]:
        hidden = self.model.model(input_ids, **others, use_cache=False)[0]
        ends = (input_ids == self.model.config.eos_token_id) * torch.arange(input_ids.shape[1])
        last = ends.argmax(1).reshape(-1, 1, 1).expand(-1, 1, hidden.shape[-1])
        return {"logits": self.model.classification_head(hidden.gather(1, last).squeeze(1))}
