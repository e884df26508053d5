"""How much of the temporaries is alive over the course of a step."""

import math

from rich.text import Text

from rlx_studio.ir.graph import join_scope
from rlx_studio.ir.program import Program
from rlx_studio.views.text import plain, size

_LEVELS = " ▁▂▃▄▅▆▇█"
_WIDTH = 40


def bytes_alive(program: Program) -> list[int]:
    """During each launch: what it or an earlier one wrote, and it or a later one reads."""
    alive = [0] * len(program.launches)
    for buffer in program.buffers:
        for index in range(buffer.live[0], buffer.live[1] + 1) if buffer.live else ():
            alive[index] += buffer.type.nbytes
    return alive


def lifetimes(program: Program) -> Text:
    """The peak, over a plot in which each cell is the most of the launches that it covers."""
    alive = bytes_alive(program)
    if not (peak := max(alive, default=0)):
        return Text()
    launch, stride = program.launches[alive.index(peak)], math.ceil(len(alive) / _WIDTH)
    cells = (max(alive[at : at + stride]) for at in range(0, len(alive), stride))
    plot = "".join(_LEVELS[math.ceil(cell / peak * (len(_LEVELS) - 1))] for cell in cells)
    where = plain(join_scope(launch.scope, launch.name))
    heading = f"Alive from the first launch to the last; at most {size(peak)}, during {where}:\n"
    return Text.assemble(heading, (plot, "magenta"), "\n")
