"""A program's buffers, with those of one name in every layer gathered into a row."""

from collections import defaultdict
from typing import NamedTuple

from rich.text import Text

from rlx_studio.ir.program import Buffer, Program
from rlx_studio.sanitise import plain
from rlx_studio.views.layers import within_its_layer
from rlx_studio.views.text import distinct, size


class BufferRow(NamedTuple):
    name: str
    first: Buffer
    repeats: int
    launches: tuple[int, ...]
    """Those that bind it, in every layer."""
    life: tuple[float, float] = (0, 1)
    """When the first is alive. Only the order of these points means anything."""


def buffer_rows(program: Program) -> list[BufferRow]:
    alike: dict[tuple[str, object], list[int]] = defaultdict(list)
    for index, buffer in enumerate(program.buffers):
        name = within_its_layer(buffer.name)
        alike[name, (buffer.kind, buffer.type)].append(index)
    users: dict[int, list[int]] = defaultdict(list)
    for index, launch in enumerate(program.launches):
        for bound in launch.buffers:
            users[bound].append(index)
    rows = [
        BufferRow(name, program.buffers[x[0]], len(x), tuple(y for each in x for y in users[each]))
        for (name, _), x in alike.items()
    ]
    # The layers that have no row would take nearly all of a true axis.
    moments = sorted({moment for row in rows for moment in row.first.live or ()})
    axis = {moment: place for place, moment in enumerate(moments)}
    return [
        row._replace(life=(axis[live[0]] / len(axis), (axis[live[1]] + 1) / len(axis)))
        if (live := row.first.live)
        else row
        for row in rows
    ]


def life_bar(row: BufferRow, width: int) -> Text:
    start = min(round(row.life[0] * width), width - 1)
    stop = max(round(row.life[1] * width), start + 1)
    alive = "━" * (stop - start), "magenta" if row.first.live else "dim"
    return Text.assemble(("·" * start, "dim"), alive, ("·" * (width - stop), "dim"))


def describe_buffer(row: BufferRow, program: Program) -> Text:
    buffer = row.first
    text = Text.assemble((plain(buffer.name), "bold"), f"  {buffer.type}")
    if buffer.live and buffer.slot is not None:
        born, dies = (plain(program.launches[index].name) for index in buffer.live)
        text.append(f" in slot {buffer.slot} ({size(program.slots[buffer.slot])})", "dim")
        return text.append(f"\nalive from {born} to {dies}")
    users = distinct(plain(program.launches[index].name) for index in row.launches)
    return text.append(f"\nbound by {', '.join(users) or 'no launch'}")
