"""Toggle classes in the TUI, rapidly and at random. It must end right, and its memory stay flat.

python scripts/soak.py [MODEL] [--toggles 2000] [--seed 0]
"""

import argparse
import asyncio
import ctypes
import gc
import os
import random
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import _lru_cache_wrapper, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import psutil

from rlx_studio import CompileProfile, Session
from rlx_studio.runtime.worker_state import WorkerState

if TYPE_CHECKING:  # The worker imports this file too.
    from rlx_studio.tui.state.compile_loop import CompileLoop

PAUSES_S = (0, 0, 0, 0.005, 0.02, 0.05, 0.1, 0.3)
"""From a held key, to long enough for a compile and a part of a measurement."""
CHECKPOINTS = 8
MAX_GROWTH = 0.05
"""Over the second half, with the caches emptied: they have bounds, but fill only slowly."""


class Memory(NamedTuple):
    screen_mb: float
    worker_mb: float
    buffers_mb: float
    device_objects: float
    """As wgpu-native counts them, less the pipelines, which are a bounded cache."""


class Checkpoint(NamedTuple):
    wrong: str
    without_caches: Memory | None


def census(state: WorkerState, emptied: bool) -> Iterator[tuple[float, float, float]]:
    import wgpu

    if emptied:
        device: Any = state.device
        device._weights._buffers.clear()
        device._pipelines._built.clear()
    resident = _resident_mb(emptied)
    held = wgpu.diagnostics.object_counts.get_dict()["total"]["resource_mem"]
    native = wgpu.diagnostics.wgpu_native_counts.get_dict()
    objects = sum(native[kind]["count"] for kind in ("Buffer", "BindGroup", "CommandBuffer"))
    yield resident, held / 2**20, objects


def _resident_mb(emptied: bool) -> float:
    for each in gc.get_objects() if emptied else ():
        if isinstance(each, _lru_cache_wrapper) and each.cache_info().maxsize:
            each.cache_clear()
    gc.collect()
    with suppress(AttributeError):  # glibc alone has this, and alone needs it.
        ctypes.CDLL(None).malloc_trim(0)
    return psutil.Process().memory_info().rss / 2**20


async def soak(session: Session, toggles: int, seed: int, checkpoints: int) -> list[Checkpoint]:
    from rlx_studio.tui.app import StudioApp
    from rlx_studio.tui.messages import Edited

    app, chance, found = StudioApp(session), random.Random(seed), list[Checkpoint]()
    expected, classes = session.profile, sorted({x.class_id for x in session.compile().decisions})
    async with app.run_test(size=(160, 45)) as pilot:
        for done in range(1, toggles + 1):
            toggle = partial(_toggled, chance.choice(classes))
            expected = toggle(expected)
            app.workbench.post_message(Edited(toggle))
            await asyncio.sleep(chance.choice(PAUSES_S))
            if done % (toggles // checkpoints) == 0:
                await pilot.pause(0.1)
                while not all(worker.is_finished for worker in app.workers):
                    await asyncio.sleep(0.1)
                wrong = _wrong(app.workbench.controller.loop, expected)
                _memory(session, f"{done}, {wrong or 'right'}", emptied=False)
                compared = done in (toggles // 2, toggles)
                bare = _memory(session, "without caches", emptied=True) if compared else None
                found.append(Checkpoint(wrong, bare))
    return found


def _memory(session: Session, label: str, emptied: bool) -> Memory:
    memory = Memory(_resident_mb(emptied), *session._connection.call(census, emptied))
    print(*(f"{figure:14.1f}" for figure in memory), " ", label, flush=True)
    return memory


def _wrong(loop: "CompileLoop", expected: CompileProfile) -> str:
    accuracy = loop.fresh_measurement and loop.fresh_measurement.accuracy
    if loop.failure:
        return loop.failure
    if not (loop.compiled and loop.compiled.compilation.profile == expected):
        return "the screen shows another profile"
    if loop.sources != loop.session.sources(loop.session.compile(expected)):
        return "the screen shows other kernels"
    return "" if accuracy and accuracy.passed else f"the outputs are wrong: {accuracy}"


def _toggled(class_id: str, profile: CompileProfile) -> CompileProfile:
    return profile.with_class(class_id, not profile.is_on(class_id))


def _run_the_longest_step(session: Session) -> None:
    """wgpu keeps as many encoders as any step has needed, and that pool cannot be emptied."""
    unfused = session.profile.with_setting("fusion.skip", True).with_class("CudaGraphs", False)
    compilation = session.compile(unfused)
    list(session.measurements(compilation, compilation, verify=False))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", nargs="?")
    parser.add_argument("--toggles", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print(*(f"{name:>14}" for name in Memory._fields))
    with Session(options.model) as session:
        _run_the_longest_step(session)
        found = asyncio.run(soak(session, options.toggles, options.seed, CHECKPOINTS))
    middle, last = filter(None, (x.without_caches for x in found))
    growth = {name: b / a - 1 for name, a, b in zip(Memory._fields, middle, last, strict=True)}
    print(*(f"{share:+14.1%}" for share in growth.values()), "  growth")
    return int(any(x.wrong for x in found) or max(growth.values()) > MAX_GROWTH)


if __name__ == "__main__":
    # The worker finds `census` by its module's name, which `__main__` is not.
    paths = filter(None, [os.environ.get("PYTHONPATH"), str(Path(__file__).parent)])
    os.environ["PYTHONPATH"] = os.pathsep.join(paths)
    import soak as importable

    sys.exit(importable.main())
