"""Temporaries whose lives do not overlap share an allocation.

Allocations are separate buffers, not spans of one arena: WebGPU forbids binding one buffer both
read-only and writable in a launch, and read-only bindings are the faster kind.
"""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Sequence
from itertools import count

from rlx_studio.ir.program import Buffer, BufferKind, Launch


def plan_memory(
    buffers: Sequence[Buffer], launches: Sequence[Launch]
) -> tuple[tuple[Buffer, ...], tuple[int, ...]]:
    """The buffers with their lives and slots filled in, and each slot's size."""
    passing = [x.kind is BufferKind.TEMPORARY or (x.state and x.state.on_host) for x in buffers]
    lives: dict[int, tuple[int, int]] = {}
    for step, launch in enumerate(launches):
        for index in launch.buffers:
            if passing[index]:
                lives[index] = lives.get(index, (step,))[0], step

    planned, sizes, turns = list(buffers), list[int](), count()
    free: list[tuple[int, int, int]] = []  # By size, and then by how long each has been free.
    freed_after: defaultdict[int, list[int]] = defaultdict(list)
    now = 0
    for index, (first, last) in lives.items():
        for step in range(now, first):
            for slot in freed_after.pop(step, ()):
                insort(free, (sizes[slot], next(turns), slot))
        now, needed = first, buffers[index].type.nbytes
        if free:
            # The tightest slot that is big enough, or else the one that must grow least.
            *_, slot = free.pop(bisect_left(free, (min(needed, free[-1][0]),)))
            sizes[slot] = max(sizes[slot], needed)
        else:
            slot = len(sizes)
            sizes.append(needed)
        freed_after[last].append(slot)
        planned[index] = buffers[index]._replace(slot=slot, live=(first, last))
    return tuple(planned), tuple(sizes)
