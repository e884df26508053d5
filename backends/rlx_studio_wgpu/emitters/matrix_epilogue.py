"""The epilogue of a gemm on subgroup matrices.

A matrix is opaque, so the sums return through workgroup memory, a row of matrices at a time. There
the slices of k are added up, and each thread runs the epilogue on adjacent outputs.
"""

from itertools import product

from rlx_studio.ir.kernel import Load, MatMulStage, loads
from rlx_studio.ir.types import DType
from rlx_studio.schedule.matrix_gemm import MatrixGemmSchedule
from rlx_studio.schedule.sizes import LANES, ceil_div
from rlx_studio_wgpu.wgsl import matrices
from rlx_studio_wgpu.wgsl.functions import call
from rlx_studio_wgpu.wgsl.matrices import STAGED
from rlx_studio_wgpu.wgsl.shader import Shader
from rlx_studio_wgpu.wgsl.text import Code, when_all

SQUARES = "line_squares"


def stores(tile: MatrixGemmSchedule, shader: Shader) -> list[str]:
    stage, size, (height, width) = tile.stage, tile.matrix.size, tile.shape
    rights, vectors = range(len(stage.rights)), width // LANES
    pitch, outputs = vectors + 1, tile.down * size * vectors
    plane, parts = tile.down * size * pitch, ceil_div(outputs, shader.threads)
    results = [Code(f"product{r}", vector=True) for r in rights]
    results += [Code("squares")] if stage.squares else []
    axes, streamed = [stage.batch, stage.m, stage.n], _streamed(stage)
    epilogue = shader.stores("epilogue", stage.stores, axes, results, vector=True, fetched=streamed)
    fetchers = [shader.vector(f"fetch{number}", x, axes) for number, x in enumerate(streamed)]

    arguments = [_total(tile, shader, r, plane) for r in rights]
    if stage.squares:
        chunks = range(tile.chunks)
        arguments.append(" + ".join(f"{SQUARES}[line * {tile.chunks}u + {x}u]" for x in chunks))
    arguments += [f"{x}_parts[part]" for x in fetchers]
    rows, columns = stage.m.extent, ceil_div(tile.lines_across, LANES)
    guards = {
        f"m < {rows}u": rows % height > 0,
        f"n < {columns}u": tile.lines_across % width > 0,
        f"output < {outputs}u": outputs % shader.threads > 0,
    }

    def line(i: int, output: str) -> str:
        held = f"{output} / {vectors}u"
        return f"{held} / {size}u * {tile.rows * size}u + {i * size}u + {held} % {size}u"

    def column(output: str) -> str:
        return f"first_n / {LANES}u + {output} % {vectors}u"

    def fetch(fetcher: str, i: int, part: int) -> str:
        output = f"(thread + {part * shader.threads}u)"
        m, n = f"first_m + {line(i, output)}", column(output)
        return f"{fetcher}({_place(stage, f'min({m}, {rows - 1}u)', f'min({n}, {columns - 1}u)')})"

    own = f"slice * {plane}u + row * {size * pitch}u + column * {tile.columns * size // LANES}u"
    lines = [f"let corner = {own};"]
    for i in range(tile.rows):
        lines.append("{")
        for x in fetchers:
            fetches = ",\n".join(fetch(x, i, part) for part in range(parts))
            lines.append(f"var {x}_parts = array({fetches});")
        lines += ["workgroupBarrier();"] if i else []
        for r, j in product(rights, range(tile.columns)):
            at = f"corner + {r * tile.slices * plane + j * size // LANES}u"
            lines.append(matrices.store_sums(f"sum{r}_{i}_{j}", at, pitch))
        stored = f"{epilogue}({_place(stage, 'm', 'n')}, {', '.join(arguments)});"
        lines.append(f"""workgroupBarrier();
            for (var part = 0u; part < {parts}u; part++) {{
                let output = part * {shader.threads}u + thread;
                let at = output / {vectors}u * {pitch}u + output % {vectors}u;
                let line = {line(i, "output")};
                let m = first_m + line;
                let n = {column("output")};
                {when_all(guards, stored)}
            }}
        }}""")
    return lines


def _streamed(stage: MatMulStage) -> list[Load]:
    """The loads that differ for every output, such as a residual's. Each waits on memory, and
    drivers move none above a store, so a thread makes those of a whole row of matrices first."""
    both, own = {stage.m, stage.n}, {stage.batch, stage.m, stage.n}
    found = loads(*(store.value for store in stage.stores))
    return [x for x in found if x.dtype is DType.F32 and both <= set(x.address.atoms()) <= own]


def _place(stage: MatMulStage, m: str, n: str) -> str:
    length = ceil_div(stage.n.extent, LANES)
    return f"{n} / {length}u, {m}, {n} % {length}u" if stage.shares_left else f"batch, {m}, {n}"


def _total(tile: MatrixGemmSchedule, shader: Shader, right: int, plane: int) -> str:
    """An operand that overflowed has made it infinite, where the plain twin gives NaN."""
    planes = range(right * tile.slices, (right + 1) * tile.slices)
    terms = " + ".join(f"bitcast<vec4f>({STAGED}[at + {x * plane}u])" for x in planes)
    return call("nan_unless_finite", [Code(terms, vector=True)], shader.functions)
