"""How much of the temporaries is alive over the course of a step."""

import math
from itertools import accumulate

from rich.text import Text

from rlx_studio.ir.graph import join_scope
from rlx_studio.ir.program import BufferKind, Program
from rlx_studio.sanitise import plain
from rlx_studio.views.text import size

_LEVELS = " ▁▂▃▄▅▆▇█"


def bytes_allocated(program: Program) -> dict[BufferKind, int]:
    """By kind. The temporaries take only the allocations that they share."""
    held = {kind: program.nbytes(kind) for kind in BufferKind}
    return held | {BufferKind.TEMPORARY: sum(program.slots)}


def bytes_alive(program: Program) -> list[int]:
    """During each launch: what it or an earlier one wrote, and it or a later one reads."""
    changes = [0] * (len(program.launches) + 1)
    for buffer in program.buffers:
        if buffer.live:
            changes[buffer.live[0]] += buffer.type.nbytes
            changes[buffer.live[1] + 1] -= buffer.type.nbytes
    return list(accumulate(changes[:-1]))


def lifetimes(program: Program, width: int = 40) -> Text:
    """The peak, over a plot in which each cell is the most of the launches that it covers."""
    alive = bytes_alive(program)
    if not (peak := max(alive, default=0)):
        return Text()
    launch, stride = program.launches[alive.index(peak)], math.ceil(len(alive) / width)
    cells = (max(alive[at : at + stride]) for at in range(0, len(alive), stride))
    plot = "".join(_LEVELS[math.ceil(cell / peak * (len(_LEVELS) - 1))] for cell in cells)
    where = plain(join_scope(launch.scope, launch.name))
    heading = Text.assemble("Temporaries peak at ", (size(peak), "bold"), f", during {where}")
    return Text.assemble(heading, "\n", (plot, "magenta"), (" over the step", "dim"))
