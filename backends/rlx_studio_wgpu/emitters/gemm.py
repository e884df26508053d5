"""The gemm emitter: a workgroup owns a tile, and each thread keeps its share in registers.

Both operands lie along k in workgroup memory, so no weight is ever repacked. A thread's rows and
columns are interleaved with its neighbours', which keeps stores adjacent and, with an odd pitch,
reads free of bank conflicts. Where tiles are too few to fill the device, several slices of threads
work on one tile, each on a part of k.
"""

from collections.abc import Callable, Iterator
from itertools import product
from typing import NamedTuple

from rlx_studio.ir.index import Variable
from rlx_studio.ir.kernel import Expression
from rlx_studio.schedule.gemm import GemmSchedule
from rlx_studio.schedule.sizes import LANES, ROLLED, ceil_div
from rlx_studio_wgpu.emitters.matmul import define_epilogue, scatter
from rlx_studio_wgpu.emitters.shared_sum import SCRATCH, shared_sum
from rlx_studio_wgpu.emitters.thread_groups import unravel
from rlx_studio_wgpu.wgsl.dots import MULTIPLY_ADD
from rlx_studio_wgpu.wgsl.shader import Shader
from rlx_studio_wgpu.wgsl.text import strided_loop, when


class _Panel(NamedTuple):
    """One operand's lines of a tile."""

    function: str
    value: Expression
    axis: Variable
    lines: int


def emit(tile: GemmSchedule, shader: Shader) -> tuple[int, str]:
    tile = tile.with_threads(shader.threads)
    stage, (height, width) = tile.stage, tile.shape
    shader.functions["multiply_add"] = MULTIPLY_ADD
    operands = [("left_prologue", stage.left, stage.m, height)]
    operands += [(f"right{r}_prologue", x, stage.n, width) for r, x in enumerate(stage.rights)]
    panels = [
        _Panel(shader.vector(name, value, [stage.batch, axis, stage.k]), value, axis, lines)
        for name, value, axis, lines in operands
    ]
    tile_m = Variable("tile_m", ceil_div(stage.m.extent, height))
    tile_n = Variable("tile_n", ceil_div(_extent(tile, stage.n), width))
    batch = Variable("batch", stage.batch.extent // tile.folded)
    places = map(Variable, ("slice", "row", "column"), (tile.slices, tile.down, tile.across))
    lines = [
        unravel("workgroup", batch, tile_n, tile_m),
        unravel("thread", *places),
        f"let m = tile_m * {height}u + row;",
        f"let n = tile_n * {width}u + column;",
        *(
            " ".join(f"var sum{r}_{i}_{j} = 0f;" for j in range(tile.columns))
            for r, i in product(range(len(stage.rights)), range(tile.rows))
        ),
        *(f"var squares{i} = 0f;" for i in range(tile.rows) if stage.squares),
        _staged(tile, shader, panels) if tile.depth else _direct(tile, panels),
        _stores(tile, shader),
    ]
    return tile.workgroups, "\n".join(lines)


def _extent(tile: GemmSchedule, axis: Variable) -> int:
    return axis.extent * (tile.folded if axis == tile.stage.n else 1)


def _located(tile: GemmSchedule, axis: Variable, place: str) -> tuple[str, str]:
    """The batch that a line of the tile is in, and its place there."""
    if _extent(tile, axis) == axis.extent:
        return "batch", place
    return f"({place}) / {axis.extent}u", f"({place}) % {axis.extent}u"


def _update(
    tile: GemmSchedule, left: Callable[[int], str], right: Callable[[int, int], str]
) -> str:
    """One vector along k, into every sum that the thread holds."""
    lines = [f"let a{i} = {left(i * tile.down)};" for i in range(tile.rows)]
    for i in range(tile.rows if tile.stage.squares else 0):
        lines.append(f"squares{i} = multiply_add(a{i}, a{i}, squares{i});")
    for r, j in product(range(len(tile.stage.rights)), range(tile.columns)):
        lines.append(f"let b{r}_{j} = {right(r, j * tile.across)};")
        for i in range(tile.rows):
            lines.append(f"sum{r}_{i}_{j} = multiply_add(a{i}, b{r}_{j}, sum{r}_{i}_{j});")
    return "\n".join(["{", *lines, "}"])


def _direct(tile: GemmSchedule, panels: list[_Panel]) -> str:
    def load(panel: _Panel, offset: int, k: str) -> str:
        axis = panel.axis
        place = f"min({axis.name} + {offset}u, {_extent(tile, axis) - 1}u)"
        return f"{panel.function}({', '.join(_located(tile, axis, place))}, {k})"

    def update(k: str) -> str:
        return _update(
            tile,
            lambda offset: load(panels[0], offset, k),
            lambda r, offset: load(panels[1 + r], offset, k),
        )

    return strided_loop(ceil_div(tile.stage.k.extent, LANES), 1, ROLLED, update)


def _staged(tile: GemmSchedule, shader: Shader, panels: list[_Panel]) -> str:
    """The next span of k is fetched into registers while this one is multiplied."""
    stage, depth, pitch = tile.stage, tile.depth, tile.depth + 1
    (height, width), vectors = tile.shape, ceil_div(stage.k.extent, LANES)
    fetches, writes, top = list[str](), list[str](), 0
    for panel in panels:
        filled = panel.lines * depth
        for line, along, value in _fetches(tile, panel):
            write = f"{SCRATCH}[({line} + {top}u) * {pitch}u + {along}] = next{len(fetches)};"
            writes.append(when(f"thread < {filled}u", filled < tile.threads, write))
            fetches.append(f"next{len(fetches)} = {value};")
        top += panel.lines
    shader.shared(SCRATCH, "vec4f", top * pitch)

    def update(turn: str) -> str:
        k = f"({turn}) * {tile.slices}u + slice" if tile.slices > 1 else turn
        return _update(
            tile,
            lambda offset: f"{SCRATCH}[(row + {offset}u) * {pitch}u + {k}]",
            lambda r, offset: (
                f"{SCRATCH}[(column + {height + r * width + offset}u) * {pitch}u + {k}]"
            ),
        )

    lines = [
        "var k = 0u;",
        *(f"var {fetch}" for fetch in fetches),
        f"for (k = {depth}u; k < {vectors + depth}u; k += {depth}u) {{",
        *writes,
        "workgroupBarrier();",
        when(f"k < {vectors}u", True, "\n".join(fetches)),
        strided_loop(depth // tile.slices, 1, tile.unroll, update),
        "workgroupBarrier();",
        "}",
    ]
    return "\n".join(lines)


def _fetches(tile: GemmSchedule, panel: _Panel) -> Iterator[tuple[str, str, str]]:
    """Each vector that a thread brings in: its line, its place along k, and its value.
    Adjacent threads lie along whichever axis is the closer in memory."""
    (function, value, axis, lines), k, depth = panel, tile.stage.k, tile.depth
    vectors, along_k = ceil_div(k.extent, LANES), scatter(value, k) <= scatter(value, axis)
    for first in range(0, lines * depth, tile.threads):
        if along_k:
            line, along = f"thread / {depth}u + {first // depth}u", f"thread % {depth}u"
            if depth > tile.threads:
                along += f" + {first % depth}u"
        else:
            line = f"thread % {lines}u + {first % lines}u"
            along = f"thread / {lines}u + {first // lines}u"
        place = f"tile_{axis.name} * {lines}u + {line}"
        if _extent(tile, axis) % lines or lines * depth < tile.threads:
            place = f"min({place}, {_extent(tile, axis) - 1}u)"
        place = ", ".join(_located(tile, axis, place))
        load = f"{function}({place}, k + {along})"
        if vectors % depth or lines * depth < tile.threads:
            load = f"{function}({place}, min(k + {along}, {vectors - 1}u))"
            load = f"select(vec4f(), {load}, k + {along} < {vectors}u)"
        yield line, along, load


def _stores(tile: GemmSchedule, shader: Shader) -> str:
    stage, rights = tile.stage, range(len(tile.stage.rights))
    function = define_epilogue(shader, stage)
    cells = [
        [f"sum{r}_{i}_{j}" for r in rights] + ([f"squares{i}"] if stage.squares else [])
        for i, j in product(range(tile.rows), range(tile.columns))
    ]

    def store(column: str, rows: dict[str, list[str]]) -> str:
        """A column's stores share one guard, so that their epilogues' loads can overlap."""
        n, columns, calls = f"n + {column} * {tile.across}u", _extent(tile, stage.n), []
        batch, within = _located(tile, stage.n, n)
        for row, sums in rows.items():
            m = f"m + {row} * {tile.down}u"
            call = f"{function}({batch}, {m}, {within}, {', '.join(sums)});"
            calls.append(when(f"{m} < {stage.m.extent}u", stage.m.extent % tile.shape[0] > 0, call))
        return when(f"{n} < {columns}u", columns % tile.shape[1] > 0, "\n".join(calls))

    if tile.slices == 1:
        return "\n".join(
            store(f"{j}u", {f"{i}u": sums for i, sums in enumerate(cells[j :: tile.columns])})
            for j in range(tile.columns)
        )

    def store_four(entry: str, totals: list[str]) -> str:
        lines = []
        for lane, name in enumerate("xyzw"[: len(cells)]):
            cell, sums = f"cell{lane}", [f"{total}.{name}" for total in totals]
            lines.append(f"let {cell} = {entry} * {LANES}u + {lane}u;")
            lines.append(store(f"{cell} % {tile.columns}u", {f"{cell} / {tile.columns}u": sums}))
        return "\n".join(lines)

    entries = [
        [f"vec4f({', '.join((sums * LANES)[:LANES])})" for sums in zip(*four, strict=True)]
        for four in (cells[first : first + LANES] for first in range(0, len(cells), LANES))
    ]
    return shared_sum(shader, tile.slices, tile.down * tile.across, entries, store_four)
