"""What a node finds out about itself: its release of Studio, and which adapter a GPU of Ray's is.

Ray names a GPU by NVIDIA's index, in a variable that Vulkan need not honour. So the index is turned
into the card's UUID, by which a backend can choose.
"""

import hashlib
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import closing
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from rlx_studio.errors import StudioError
from rlx_studio.ir.backend import Adapter, find_backend
from rlx_studio.runtime.host import Worker
from rlx_studio.runtime.worker_state import WorkerState


class Inventory(NamedTuple):
    adapters: tuple[Adapter, ...]
    """One of each kind that Ray may give."""
    by_uuid: bool
    """False where there is only one adapter to take."""


@cache
def release() -> str:
    """Jobs are pickles of Studio's own classes, so two checkouts of one version may not agree."""
    digest = hashlib.sha256()
    package = Path(__file__).parents[2]
    for path in sorted(package.rglob("*.py"), key=Path.as_posix):
        if not path.is_relative_to(package / "bundled"):  # Only a wheel has the samples there.
            digest.update(path.read_text("utf-8").encode())
    return f"{version('rlx-studio')} ({digest.hexdigest()[:8]})"


def survey(backend: str, gpus: int, wanted_release: str) -> Inventory:
    """A worker answers, since Ray puts its user's folders, Studio's too, on a task's path."""
    with closing(Worker(backend, None)) as host:
        (found,) = host.stream(_surveying, backend, gpus, wanted_release)
    return found


def _surveying(_: WorkerState, backend: str, gpus: int, wanted: str) -> Iterator[Inventory]:
    if release() != wanted:
        raise StudioError(f"it has Studio {release()}, and this is {wanted}; install the same")
    yield inventory(backend, gpus)


def inventory(backend: str, gpus: int) -> Inventory:
    """`gpus` is how many Ray counts on this node."""
    found = find_backend(backend)
    cards = [x for x in found.adapters() if not x.target.software]
    if cards and (uuids := _nvidia_uuids()):
        return Inventory(tuple(dict.fromkeys(map(found.choose, uuids.values()))), True)
    if cards and (len(cards), gpus) != (1, 1):
        raise StudioError(
            f"Ray counts {gpus} GPUs and {backend} finds {len(cards)}, and without nvidia-smi"
            " Studio cannot tell which is which"
        )
    return Inventory((found.choose(),), False)


def uuid_of(gpu: str) -> str:
    """Ray gives an index, or the UUID itself if the node was started with those."""
    return _nvidia_uuids().get(gpu, gpu)


def _nvidia_uuids() -> dict[str, str]:
    if not (tool := shutil.which("nvidia-smi")):
        return {}
    query = [tool, "--query-gpu=index,uuid", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True)
    if answer.returncode:
        raise StudioError(f"nvidia-smi failed: {answer.stdout}{answer.stderr}")
    return dict(line.split(", ") for line in answer.stdout.splitlines())
