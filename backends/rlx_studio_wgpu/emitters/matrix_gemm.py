"""The gemm emitter for subgroup matrices: a workgroup owns a tile, and each subgroup a part."""

from collections.abc import Iterator
from functools import partial
from itertools import product

from rlx_studio.ir.index import Variable
from rlx_studio.schedule.matrix_gemm import MatrixGemmSchedule
from rlx_studio.schedule.sizes import CHUNK, LANES, ceil_div
from rlx_studio_wgpu.emitters.matrix_epilogue import SQUARES, stores
from rlx_studio_wgpu.emitters.matrix_staging import Panel, widened
from rlx_studio_wgpu.emitters.thread_groups import unravel
from rlx_studio_wgpu.wgsl import matrices
from rlx_studio_wgpu.wgsl.shader import Shader


def emit(tile: MatrixGemmSchedule, shader: Shader) -> tuple[int, str]:
    """Subgroups beyond those that the tile asked for repeat the work of the first ones."""
    tile = tile.clamped()
    stage, (height, width) = tile.stage, tile.shape
    shader.use_matrices(tile.staged_vectors)
    axes = [stage.batch, stage.m, stage.k]
    panels = [Panel(shader, "left", stage.left, axes, (height, tile.chunks), 0)]
    for r, right in enumerate(stage.rights):
        axes, start = [stage.batch, stage.n, stage.k], panels[-1].end
        panels.append(Panel(shader, f"right{r}", right, axes, (width, tile.chunks), start))
    tile_m = Variable("tile_m", ceil_div(stage.m.extent, height))
    tile_n = Variable("tile_n", ceil_div(tile.lines_across, width))
    places = map(Variable, ("slice", "row", "column"), (tile.slices, tile.down, tile.across))
    sums = product(range(len(stage.rights)), range(tile.rows), range(tile.columns))
    lines = [
        unravel("workgroup", Variable("batch", tile.matrices), tile_n, tile_m),
        f"let group = {matrices.SUBGROUP} % {tile.threads // tile.matrix.lanes}u;",
        unravel("group", *places),
        f"let first_m = tile_m * {height}u;",
        f"let first_n = tile_n * {width}u;",
        *(f"var sum{r}_{i}_{j} = {matrices.ZEROS};" for r, i, j in sums),
        *_rounds(tile, shader, panels),
        *stores(tile, shader),
    ]
    return tile.workgroups, "\n".join(lines)


def _row(tile: MatrixGemmSchedule, line: str) -> str:
    """The batch and `m` of a line of the tile. Lines past the last repeat it."""
    return f"batch, {_within(f'first_m + {line}', tile.stage.m.extent, tile.shape[0])}"


def _column(tile: MatrixGemmSchedule, line: str) -> str:
    """The same for `n`, which runs on into the next of the batch if they share their left."""
    n, stage = _within(f"first_n + {line}", tile.lines_across, tile.shape[1]), tile.stage
    if not stage.shares_left:
        return f"batch, {n}"
    length = tile.lines_across // stage.batch.extent
    return f"({n}) / {length}u, {_within(f'({n}) % {length}u', stage.n.extent, LANES)}"


def _within(index: str, extent: int, step: int) -> str:
    return f"min({index}, {extent - 1}u)" if extent % step else index


def _rounds(tile: MatrixGemmSchedule, shader: Shader, panels: list[Panel]) -> list[str]:
    """Late rounds fetch the last span again, since a branch would hold the loads back."""
    left, turns = panels[0], range(tile.unroll)
    squared = list(left.own()) if tile.stage.squares else []
    if squared:
        shader.shared(SQUARES, "f32", left.lines * left.chunks)

    def fetches(first_chunk: str, turn: int) -> Iterator[str]:
        for panel in panels:
            yield from panel.fetch(
                partial(_row if panel is left else _column, tile), first_chunk, turn
            )

    def one_round(turn: int) -> Iterator[str]:
        yield "{"
        yield from (x.write(chunk, x.halves(chunk)) for x in panels for chunk in x.own(turn))
        for number, chunk in zip(range(len(squared)), left.own(turn), strict=False):
            x = f"rounded{number}"
            yield f"let {x} = {widened(shader, left.halves(chunk))};"
            yield f"squares{number} += dot({x}[0], {x}[0]) + dot({x}[1], {x}[1]);"
        yield "workgroupBarrier();"
        if tile.rounds > tile.unroll:
            yield f"let ahead = min(done + {tile.unroll + turn}u, {tile.rounds - 1}u);"
            yield from fetches(f"ahead * {tile.chunks}u", turn)
        yield from (_multiply(tile, panels, step) for step in range(0, tile.depth, tile.slices))
        yield "workgroupBarrier();\n}"

    return [
        *(f"var {x}" for turn in turns for x in fetches(f"{turn * tile.chunks}u", turn)),
        *(f"var squares{number} = 0f;" for number in range(len(squared))),
        f"for (var done = 0u; done < {tile.rounds}u; done += {tile.unroll}u) {{",
        *(line for turn in turns for line in one_round(turn)),
        "}",
        *(
            f"{SQUARES}[{line} * {left.chunks}u + {column}] = squares{number};"
            for number, (_, line, column) in enumerate(squared)
        ),
    ]


def _multiply(tile: MatrixGemmSchedule, panels: list[Panel], step: int) -> str:
    """One matrix along k, into every sum that the subgroup holds."""
    size, (left, *rights), pitch = tile.matrix.size, panels, panels[0].pitch

    def at(panel: Panel, group: str, count: int, number: int) -> str:
        first = panel.start + number * size * pitch + step * size // CHUNK
        return f"{group} * {count * size * pitch}u + slice * {size // CHUNK}u + {first}u"

    rows = range(tile.rows)
    lines = [
        f"let a{i} = {matrices.load_left(at(left, 'row', tile.rows, i), pitch)};" for i in rows
    ]
    for (r, right), j in product(enumerate(rights), range(tile.columns)):
        loaded = matrices.load_right(at(right, "column", tile.columns, j), pitch)
        lines.append(f"let b{r}_{j} = {loaded};")
        lines += [matrices.accumulate(f"sum{r}_{i}_{j}", f"a{i}", f"b{r}_{j}") for i in rows]
    return "\n".join(["{", *lines, "}"])
