"""The cache of exports: a folder for each model, whose graphs share its weight files."""

import hashlib
import os
from importlib import metadata
from pathlib import Path

from platformdirs import user_cache_path

FOLDER_VARIABLE = "RLX_STUDIO_EXPORTS"

_EXPORTING = ("rlx-studio", "torch", "onnxscript", "transformers", "timm")


def digest(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:20]


def export_folder(*identity: object) -> Path:
    """Another release of a library that takes part in exporting gets another folder."""
    releases = [x.version for name in _EXPORTING for x in metadata.distributions(name=name)]
    root = os.environ.get(FOLDER_VARIABLE) or user_cache_path("rlx-studio") / "exports"
    return Path(root, digest(releases, *identity))
