"""A bundle's folder, which is written whole or not at all."""

import json
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rlx_studio.bundle.manifest import FORMAT_KEY
from rlx_studio.errors import StudioError

MANIFEST, PROFILE, SAMPLE = "manifest.json", "profile.rlx.toml", "sample.safetensors"
RUNNERS = "run.py", "runtime.js", "index.html", "page.js"

_OWN = {MANIFEST, PROFILE, SAMPLE, *RUNNERS, "kernels", "weights", "__pycache__"}


def require_replaceable(folder: Path) -> None:
    if not folder.resolve().parent.is_dir():
        raise StudioError(f"cannot write {folder}: {folder.parent} is not a folder")
    if Path.cwd().is_relative_to(folder.resolve()):
        raise StudioError(f"cannot replace {folder} from inside it; name a new folder")
    if folder.exists() and not (folder.is_dir() and _is_empty_or_bundle(folder)):
        raise StudioError(f"{folder} exists and is not a bundle, so it is left as it is")


@contextmanager
def drafting(folder: Path) -> Iterator[Path]:
    """A draft with the runners in it, which takes the folder's place if the block ends well.

    What a user has added to an earlier bundle, such as a tokenizer, is kept.
    """
    final = folder.resolve()
    draft, old = (final.parent / f".{uuid.uuid4().hex}.part" for _ in range(2))
    try:
        (draft / "kernels").mkdir(parents=True)
        for name in RUNNERS:
            shutil.copyfile(Path(__file__).parent / "runners" / name, draft / name)
        yield draft
        require_replaceable(folder)
        if final.exists():
            shutil.copytree(
                final,
                draft,
                symlinks=True,
                ignore=lambda at, _: _OWN if Path(at) == final else (),
                dirs_exist_ok=True,
            )
            final.rename(old)
        draft.rename(final)
    except OSError as error:
        raise StudioError(f"cannot write {folder}: {error.strerror or error}") from error
    finally:
        if old.exists() and not final.exists():
            old.rename(final)
        for spare in (draft, old):
            shutil.rmtree(spare, ignore_errors=True)


def _is_empty_or_bundle(folder: Path) -> bool:
    try:
        return not any(folder.iterdir()) or FORMAT_KEY in json.loads(
            (folder / MANIFEST).read_bytes()
        )
    except (OSError, TypeError, ValueError):
        return False
