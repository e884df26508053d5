"""File I/O: reading text, atomic writes, file versions, and the paths of bundled files."""

import codecs
import io
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, Self

from rlx_studio.errors import StudioError
from rlx_studio.limits import TEXT_BYTES, Limit

_PACKAGE = Path(__file__).parent


class FileVersion(NamedTuple):
    """A file as it was at one moment. Saving it again, in any way, makes another version."""

    path: Path
    stamp: tuple[int, ...] | None
    """None if there was no such file."""

    @classmethod
    def of(cls, path: Path) -> Self:
        try:
            now = path.stat()
        except OSError:
            return cls(path.absolute(), None)
        return cls(path.absolute(), (now.st_ino, now.st_size, now.st_mtime_ns, now.st_ctime_ns))

    @property
    def is_current(self) -> bool:
        return self == self.of(self.path)

    def require_current(self) -> None:
        if not self.is_current:
            raise StudioError(
                f"{self.path} has changed on disk since it was opened; open the model again"
            )


def bundled(folder: str) -> Path:
    """`profiles` or `sample_models`: inside an installed wheel, or at the top of a checkout."""
    installed = _PACKAGE / "bundled" / folder
    return installed if installed.is_dir() else _PACKAGE.parent / folder


@contextmanager
def reading(path: Path) -> Iterator[io.BufferedReader]:
    """A file's bytes, unless it is one of the things that a failed download leaves instead."""
    try:
        with path.open("rb") as stream:
            start = stream.peek()[:64].lower()
            if start.startswith(b"version https://git-lfs"):
                raise StudioError(f"{path} is a Git LFS pointer; run `git lfs pull` to get it")
            if start.lstrip().startswith((b"<!doctype html", b"<html")):
                raise StudioError(f"{path} is a web page; download the raw file instead")
            yield stream
    except OSError as error:
        raise StudioError(f"cannot read {path}: {error.strerror or error}") from error


def read_text(path: Path, limit: Limit = TEXT_BYTES) -> str:
    """UTF-8, or the UTF-16 that Windows writes. Every line ends in a line feed alone."""
    with reading(path) as stream:
        limit.check(os.fstat(stream.fileno()).st_size, path)
        data = stream.read(limit.most + 1)
        limit.check(len(data), path)  # A pipe has no size.
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise StudioError(f"cannot read {path}: it is not UTF-8 text (line {line})") from error
    del data
    return text.replace("\r\n", "\n").replace("\r", "\n")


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
