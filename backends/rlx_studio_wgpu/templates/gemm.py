"""A matmul of many rows: a workgroup owns a tile, and each thread keeps its share in registers.

Both operands lie along k in workgroup memory, so no weight is ever repacked. A thread's rows and
columns are interleaved with its neighbours', which keeps stores adjacent and, with an odd pitch,
reads free of bank conflicts. Where tiles are too few to fill the device, several slices of threads
work on one tile, each on a part of k.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple, Self

from rlx_studio.ir.index import Variable
from rlx_studio.ir.kernel import Expression, MatMulStage
from rlx_studio.ir.target import Target
from rlx_studio_wgpu.templates.fold import SCRATCH, fold
from rlx_studio_wgpu.templates.matmul import define_store, scatter
from rlx_studio_wgpu.templates.team import unravel
from rlx_studio_wgpu.wgsl.shader import Shader
from rlx_studio_wgpu.wgsl.text import LANES, ROLLED, VECTOR_BYTES, ceil_div, sweep, when

THREAD_COLUMNS = 16
WORKGROUPS_TO_FILL_A_GPU = 256

_TILES = (
    # threads, rows, columns, depth, across, slices, unroll
    (256, 8, 8, 8, 16, 1, 8),  # 128 × 128
    (128, 8, 4, 8, 16, 1, 8),  # 64 × 64
    (128, 4, 4, 8, 8, 1, 2),  # 64 × 32
    (128, 8, 4, 16, 4, 8, 2),  # 32 × 16
    (128, 4, 4, 16, 4, 8, 2),  # 16 × 16
)

_MULTIPLY_ADD = """fn multiply_add(a: vec4f, b: vec4f, sum: f32) -> f32 {
    return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
}"""


class _Panel(NamedTuple):
    """One operand's lines of a tile."""

    function: str
    value: Expression
    axis: Variable
    lines: int


@dataclass(frozen=True)
class Gemm:
    stage: MatMulStage
    threads: int
    rows: int
    columns: int
    """The outputs that one thread holds."""
    depth: int
    """Vectors along k that go through workgroup memory at a time; 0 reads buffers directly."""
    across: int = THREAD_COLUMNS
    """Threads side by side along a row of the tile."""
    slices: int = 1
    unroll: int = 2
    name = "gemm"

    @classmethod
    def scheduled(cls, stage: MatMulStage, target: Target) -> Self:
        """The largest tile that fits, and still gives enough workgroups."""
        count = len(stage.rights)
        if target.software:
            return cls(stage, 64, 4, max(1, 4 // count), depth=0)
        choices = (
            cls(stage, threads, rows, max(1, columns // count), *rest)
            for threads, rows, columns, *rest in _TILES
        )
        fitting = [x for x in choices if x.fits(target)] or [cls(stage, 64, 2, 2, depth=0)]
        return next((x for x in fitting if x._workgroups >= WORKGROUPS_TO_FILL_A_GPU), fitting[-1])

    def fits(self, target: Target) -> bool:
        (height, width), stage = self._tile, self.stage
        staged = (height + len(stage.rights) * width) * (self.depth + 1)
        folded = (len(stage.rights) + stage.squares) * self.threads * (self.slices > 1)
        room = target.workgroup_bytes * 7 // 8  # Other branches of the kernel need a little.
        return (
            self.threads <= target.workgroup_threads and max(staged, folded) * VECTOR_BYTES <= room
        )

    @property
    def _workgroups(self) -> int:
        (height, width), stage = self._tile, self.stage
        tiles = ceil_div(stage.m.extent, height) * ceil_div(stage.n.extent, width)
        return stage.batch.extent * tiles

    @property
    def _down(self) -> int:
        """Threads along a column of the tile."""
        return self.threads // (self.across * self.slices)

    @property
    def _tile(self) -> tuple[int, int]:
        return self.rows * self._down, self.columns * self.across

    def write(self, shader: Shader) -> tuple[int, str]:
        """Threads beyond those that it asked for become more slices, so the tile still fits."""
        across, wanted = (
            min(self.across, shader.threads),
            self.slices * shader.threads // self.threads,
        )
        slices = max(1, min(wanted, self.depth, shader.threads // across))
        return replace(self, threads=shader.threads, across=across, slices=slices)._write(shader)

    def _write(self, shader: Shader) -> tuple[int, str]:
        stage, (height, width) = self.stage, self._tile
        shader.functions["multiply_add"] = _MULTIPLY_ADD
        operands = [("left", stage.left, stage.m, height)]
        operands += [(f"right{r}", x, stage.n, width) for r, x in enumerate(stage.rights)]
        panels = [
            _Panel(shader.vector(name, value, [stage.batch, axis, stage.k]), value, axis, lines)
            for name, value, axis, lines in operands
        ]
        tile_m = Variable("tile_m", ceil_div(stage.m.extent, height))
        tile_n = Variable("tile_n", ceil_div(stage.n.extent, width))
        places = map(Variable, ("slice", "row", "column"), (self.slices, self._down, self.across))
        lines = [
            unravel("group", stage.batch, tile_n, tile_m),
            unravel("thread", *places),
            f"let m = tile_m * {height}u + row;",
            f"let n = tile_n * {width}u + column;",
            *(
                " ".join(f"var sum{r}_{i}_{j} = 0f;" for j in range(self.columns))
                for r, i in product(range(len(stage.rights)), range(self.rows))
            ),
            *(f"var squares{i} = 0f;" for i in range(self.rows) if stage.squares),
            self._staged(shader, panels) if self.depth else self._direct(panels),
            self._stores(shader),
        ]
        return self._workgroups, "\n".join(lines)

    def _update(self, left: Callable[[int], str], right: Callable[[int, int], str]) -> str:
        """One vector along k, into every sum that the thread holds."""
        lines = [f"let a{i} = {left(i * self._down)};" for i in range(self.rows)]
        for i in range(self.rows * self.stage.squares):
            lines.append(f"squares{i} = multiply_add(a{i}, a{i}, squares{i});")
        for r, j in product(range(len(self.stage.rights)), range(self.columns)):
            lines.append(f"let b{r}_{j} = {right(r, j * self.across)};")
            for i in range(self.rows):
                lines.append(f"sum{r}_{i}_{j} = multiply_add(a{i}, b{r}_{j}, sum{r}_{i}_{j});")
        return "\n".join(["{", *lines, "}"])

    def _direct(self, panels: list[_Panel]) -> str:
        def load(panel: _Panel, offset: int, k: str) -> str:
            name, last = panel.axis.name, panel.axis.extent - 1
            return f"{panel.function}(batch, min({name} + {offset}u, {last}u), {k})"

        def update(k: str) -> str:
            return self._update(
                lambda offset: load(panels[0], offset, k),
                lambda r, offset: load(panels[1 + r], offset, k),
            )

        return sweep(ceil_div(self.stage.k.extent, LANES), 1, ROLLED, update)

    def _staged(self, shader: Shader, panels: list[_Panel]) -> str:
        """The next span of k is fetched into registers while this one is multiplied."""
        stage, depth, pitch = self.stage, self.depth, self.depth + 1
        (height, width), vectors = self._tile, ceil_div(stage.k.extent, LANES)
        fetches, writes, top = list[str](), list[str](), 0
        for panel in panels:
            filled = panel.lines * depth
            for line, along, value in self._fetches(panel):
                write = f"{SCRATCH}[({line} + {top}u) * {pitch}u + {along}] = next{len(fetches)};"
                writes.append(when(f"thread < {filled}u", filled < self.threads, write))
                fetches.append(f"next{len(fetches)} = {value};")
            top += panel.lines
        shader.shared(SCRATCH, "vec4f", top * pitch)

        def update(turn: str) -> str:
            k = f"({turn}) * {self.slices}u + slice" if self.slices > 1 else turn
            return self._update(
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
            sweep(depth // self.slices, 1, self.unroll, update),
            "workgroupBarrier();",
            "}",
        ]
        return "\n".join(lines)

    def _fetches(self, panel: _Panel) -> Iterator[tuple[str, str, str]]:
        """Each vector that a thread brings in: its line, its place along k, and its value.
        Adjacent threads lie along whichever axis is the closer in memory."""
        (function, value, axis, lines), k, depth = panel, self.stage.k, self.depth
        vectors, along_k = ceil_div(k.extent, LANES), scatter(value, k) <= scatter(value, axis)
        for first in range(0, lines * depth, self.threads):
            if along_k:
                line, along = f"thread / {depth}u + {first // depth}u", f"thread % {depth}u"
                along += f" + {first % depth}u" * (depth > self.threads)
            else:
                line = f"thread % {lines}u + {first % lines}u"
                along = f"thread / {lines}u + {first // lines}u"
            place = f"tile_{axis.name} * {lines}u + {line}"
            if axis.extent % lines:
                place = f"min({place}, {axis.extent - 1}u)"
            load = f"{function}(batch, {place}, k + {along})"
            ragged = f"select(vec4f(), {load}, k + {along} < {vectors}u)"
            yield line, along, ragged if vectors % depth else load

    def _stores(self, shader: Shader) -> str:
        stage, rights = self.stage, range(len(self.stage.rights))
        function = define_store(shader, stage)
        cells = [
            [f"sum{r}_{i}_{j}" for r in rights] + [f"squares{i}"] * stage.squares
            for i, j in product(range(self.rows), range(self.columns))
        ]

        def store(row: str, column: str, sums: list[str]) -> str:
            m, n = f"m + {row} * {self._down}u", f"n + {column} * {self.across}u"
            guards = [f"{m} < {stage.m.extent}u"] * (stage.m.extent % self._tile[0] > 0)
            guards += [f"{n} < {stage.n.extent}u"] * (stage.n.extent % self._tile[1] > 0)
            call = f"{function}(batch, {m}, {n}, {', '.join(sums)});"
            return when(" && ".join(guards), bool(guards), call)

        if self.slices == 1:
            places = (divmod(cell, self.columns) for cell in range(len(cells)))
            return "\n".join(
                store(f"{i}u", f"{j}u", cells[i * self.columns + j]) for i, j in places
            )

        def store_four(entry: str, totals: list[str]) -> str:
            lines = []
            for lane, name in enumerate("xyzw"[: len(cells)]):
                cell, sums = f"cell{lane}", [f"{total}.{name}" for total in totals]
                lines.append(f"let {cell} = {entry} * {LANES}u + {lane}u;")
                lines.append(store(f"{cell} / {self.columns}u", f"{cell} % {self.columns}u", sums))
            return "\n".join(lines)

        entries = [
            [f"vec4f({', '.join((sums * LANES)[:LANES])})" for sums in zip(*four, strict=True)]
            for four in (cells[first : first + LANES] for first in range(0, len(cells), LANES))
        ]
        return fold(shader, self.slices, self._down * self.across, entries, store_four)
