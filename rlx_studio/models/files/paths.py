"""Path checks for shards and external data, which must lie within the model's folder."""

import os
from pathlib import Path, PurePosixPath, PureWindowsPath

from rlx_studio.errors import StudioError


def referenced_file(file: Path, name: str) -> Path:
    """Where the file is that `file` calls `name`. It need not exist, and nothing is opened."""
    spellings = PurePosixPath(name), PureWindowsPath(name)
    if "\0" not in name and not any(x.anchor or ".." in x.parts for x in spellings):
        real = _real(named := file.parent / name)
        if real.parent == _real(file).parent or any(map(real.is_relative_to, _homes(file))):
            return named
    raise StudioError(f"{file} names the file {name!r}, which is outside its folder")


def _homes(file: Path) -> list[Path]:
    """A snapshot in the hub's cache holds only links: to its model's blobs, or to shared ones."""
    folder = _real(file.parent)
    models = (x.parent for x in folder.parents if x.match("models--*/snapshots"))
    return [folder, *(_real(x / "blobs") for model in models for x in (model, model.parent))]


def _real(path: Path) -> Path:
    """`Path.resolve` raises on a loop of links."""
    return Path(os.path.realpath(path))
