"""The ONNX importer, for any architecture that has no recipe."""

from pathlib import Path

from rlx_studio.models.files.repository import Hub
from rlx_studio.models.model import Model
from rlx_studio.models.readers.onnx.model import OnnxModel
from rlx_studio.models.readers.onnx.storage import OnnxFile


def open_file(path: Path, hub: Hub | None = None) -> Model:
    """If the file came from a `hub`, its external data is fetched from there when first needed."""
    return OnnxModel(OnnxFile(path, hub), hub.repo_id.rpartition("/")[2] if hub else _name(path))


def _name(path: Path) -> str:
    """Most files are called `model.onnx`, and then the folder says more."""
    names = (path.stem, *(folder.name for folder in path.absolute().parents))
    return next((name for name in names if name not in ("model", "onnx", "")), path.stem)
