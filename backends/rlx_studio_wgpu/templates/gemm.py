"""A matmul of many rows: a workgroup owns a tile, and each thread keeps its share in registers.

Both operands run along k in memory and stay that way in workgroup memory, so no weight is ever
repacked. A thread's rows and columns are interleaved with its neighbours', which keeps stores
adjacent and, with an odd pitch, reads free of bank conflicts.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import Self

from rlx_studio.ir.index import Variable
from rlx_studio.ir.kernel import MatMulStage
from rlx_studio.ir.target import Target
from rlx_studio_wgpu.templates.matmul import Operands, define_operands
from rlx_studio_wgpu.templates.team import unravel
from rlx_studio_wgpu.wgsl.shader import Shader
from rlx_studio_wgpu.wgsl.text import LANES, ROLLED, ceil_div, sweep, when

THREADS = 128
THREAD_COLUMNS = 16
WORKGROUPS_TO_FILL_A_GPU = 192

_MULTIPLY_ADD = """fn multiply_add(a: vec4f, b: vec4f, sum: f32) -> f32 {
    return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
}"""


@dataclass(frozen=True)
class Gemm:
    stage: MatMulStage
    rows: int
    columns: int
    """The outputs that one thread holds."""
    depth: int
    """Vectors along k that go through workgroup memory at a time; 0 reads buffers directly."""
    threads: int = THREADS
    name = "gemm"

    @classmethod
    def scheduled(cls, stage: MatMulStage, target: Target) -> Self:
        """The largest tile that still gives enough workgroups, as deep as memory allows."""
        count = len(stage.rights)
        if target.software:
            return cls(stage, 4, max(1, 4 // count), depth=0, threads=64)
        shares = [(8, 8), (4, 8), (4, 4), (2, 4), (2, 2)]
        for rows, columns in ((rows, max(1, columns // count)) for rows, columns in shares):
            height, width = rows * THREADS // THREAD_COLUMNS, columns * THREAD_COLUMNS
            tiles = ceil_div(stage.m.extent, height) * ceil_div(stage.n.extent, width)
            if stage.batch.extent * tiles >= WORKGROUPS_TO_FILL_A_GPU:
                break
        lines = height + count * width
        fitting = (d for d in (16, 8, 4, 2) if lines * (d + 1) * 16 <= target.workgroup_bytes)
        few_registers = (d for d in fitting if lines * d <= 8 * THREADS)
        return cls(stage, rows, columns, depth=next(few_registers, 0))

    def write(self, shader: Shader) -> tuple[int, str]:
        stage, operands = self.stage, define_operands(shader, self.stage)
        shader.functions["multiply_add"] = _MULTIPLY_ADD
        thread_rows = shader.threads // THREAD_COLUMNS
        height, width = self.rows * thread_rows, self.columns * THREAD_COLUMNS
        tile_m = Variable("tile_m", ceil_div(stage.m.extent, height))
        tile_n = Variable("tile_n", ceil_div(stage.n.extent, width))
        cells = list(product(range(self.rows), range(self.columns)))
        numbers = range(len(stage.rights))

        lines = [
            unravel("group", stage.batch, tile_n, tile_m),
            f"let row = thread / {THREAD_COLUMNS}u;",
            f"let column = thread % {THREAD_COLUMNS}u;",
            f"let m = tile_m * {height}u + row;",
            f"let n = tile_n * {width}u + column;",
            *(
                " ".join(f"var sum{r}_{i}_{j} = 0f;" for j in range(self.columns))
                for r, i in product(numbers, range(self.rows))
            ),
            *(f"var squares{i} = 0f;" for i in range(self.rows) if stage.squares),
            (self._staged if self.depth else self._direct)(shader, operands),
        ]
        for i, j in cells:
            m, n = f"m + {i * thread_rows}u", f"n + {j * THREAD_COLUMNS}u"
            guards = [f"{m} < {stage.m.extent}u"] * (stage.m.extent % height > 0)
            guards += [f"{n} < {stage.n.extent}u"] * (stage.n.extent % width > 0)
            sums = ", ".join(f"sum{r}_{i}_{j}" for r in numbers) + f", squares{i}" * stage.squares
            call = f"{operands.store}(batch, {m}, {n}, {sums});"
            lines.append(when(" && ".join(guards), bool(guards), call))
        return stage.batch.extent * tile_m.extent * tile_n.extent, "\n".join(lines)

    def _update(self, left: Callable[[int], str], right: Callable[[int, int], str]) -> str:
        """One vector along k, into every sum that the thread holds."""
        lines = [f"let a{i} = {left(i)};" for i in range(self.rows)]
        for i in range(self.rows * self.stage.squares):
            lines.append(f"squares{i} = multiply_add(a{i}, a{i}, squares{i});")
        for r, j in product(range(len(self.stage.rights)), range(self.columns)):
            lines.append(f"let b{r}_{j} = {right(r, j)};")
            for i in range(self.rows):
                lines.append(f"sum{r}_{i}_{j} = multiply_add(a{i}, b{r}_{j}, sum{r}_{i}_{j});")
        return "\n".join(["{", *lines, "}"])

    def _direct(self, shader: Shader, operands: Operands) -> str:
        stage, thread_rows = self.stage, shader.threads // THREAD_COLUMNS

        def load(function: str, axis: Variable, offset: int, k: str) -> str:
            return f"{function}(batch, min({axis.name} + {offset}u, {axis.extent - 1}u), {k})"

        def update(k: str) -> str:
            return self._update(
                lambda i: load(operands.left, stage.m, i * thread_rows, k),
                lambda r, j: load(operands.rights[r], stage.n, j * THREAD_COLUMNS, k),
            )

        return sweep(ceil_div(stage.k.extent, LANES), 1, ROLLED, update)

    def _staged(self, shader: Shader, operands: Operands) -> str:
        """The next slice is fetched into registers while this one is multiplied."""
        stage, depth, pitch = self.stage, self.depth, self.depth + 1
        thread_rows, vectors = shader.threads // THREAD_COLUMNS, ceil_div(stage.k.extent, LANES)
        height, width = self.rows * thread_rows, self.columns * THREAD_COLUMNS
        shader.shared("tile", "vec4f", (height + len(operands.rights) * width) * pitch)

        fetches, writes, top = list[str](), list[str](), 0
        panels = [(operands.left, stage.m, height), *((x, stage.n, width) for x in operands.rights)]
        for function, axis, size in panels:
            for first in range(0, size, shader.threads // depth):
                line = f"min(tile_{axis.name} * {size}u + line + {first}u, {axis.extent - 1}u)"
                value = f"{function}(batch, {line}, k)"
                if vectors % depth:
                    value = f"select(vec4f(), {value}, k < {vectors}u)"
                write = f"tile[(line + {top + first}u) * {pitch}u + along] = next{len(fetches)};"
                writes.append(when(f"line < {size}u", size * depth < shader.threads, write))
                fetches.append(f"next{len(fetches)} = {value};")
            top += size

        def update(k: str) -> str:
            def read(line: str, offset: int) -> str:
                return f"tile[({line} + {offset}u) * {pitch}u + {k}]"

            return self._update(
                lambda i: read("row", i * thread_rows),
                lambda r, j: read("column", height + r * width + j * THREAD_COLUMNS),
            )

        unroll = max(1, 128 // (self.rows * self.columns * len(operands.rights)))
        lines = [
            f"let line = thread / {depth}u;",
            f"let along = thread % {depth}u;",
            "var k = along;",
            *(f"var {fetch}" for fetch in fetches),
            f"for (var end = {depth}u; end < {vectors + depth}u; end += {depth}u) {{",
            *writes,
            "workgroupBarrier();",
            f"k += {depth}u;",
            when(f"end < {vectors}u", True, "\n".join(fetches)),
            sweep(depth, 1, unroll, update),
            "workgroupBarrier();",
            "}",
        ]
        return "\n".join(lines)
