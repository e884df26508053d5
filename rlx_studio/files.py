"""Reading and writing the user's files, and finding those that ship with Studio."""

import os
import shutil
import uuid
from pathlib import Path

from rlx_studio.errors import StudioError

_PACKAGE = Path(__file__).parent


def bundled(folder: str) -> Path:
    """`profiles` or `sample_models`: inside an installed wheel, or at the top of a checkout."""
    installed = _PACKAGE / "bundled" / folder
    return installed if installed.is_dir() else _PACKAGE.parent / folder


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise StudioError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise StudioError(f"cannot read {path}: it is not UTF-8 text") from error


def write_whole(path: Path, content: str | bytes) -> None:
    """Write a file completely or not at all; a failure leaves any earlier file as it was."""
    data = content.encode() if isinstance(content, str) else content
    try:
        if path.is_char_device() or path.is_fifo():
            path.write_bytes(data)
        else:
            _replace(path.resolve(), data)
    except OSError as error:
        raise StudioError(f"cannot write {path}: {error.strerror}") from error


def _replace(path: Path, data: bytes) -> None:
    draft = path.parent / f".{uuid.uuid4().hex}.part"
    try:
        with draft.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
