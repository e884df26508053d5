"""Models in GGUF files: metadata becomes a config, and tensors stay packed."""

from rlx_studio.models.readers.gguf.model import open_file

__all__ = ["open_file"]
