"""Shaders that only multiply and add, in registers. No kernel can outrun them."""

from itertools import product
from typing import NamedTuple

from rlx_studio.ir.target import Target
from rlx_studio.schedule.sizes import LANES
from rlx_studio_wgpu.wgsl import matrices
from rlx_studio_wgpu.wgsl.matrices import STAGED

_THREADS = 128
_TWO_ONES = 0x3C003C00


class Peak(NamedTuple):
    text: str
    workgroups: int
    operations: int


def peak(target: Target, on_matrices: bool) -> Peak:
    """Each binds one buffer of `vec4f`, which makes its operands and its results unforeseeable."""
    workgroups, turns = (16, 128) if target.software else (32 * target.cores, 1024)
    if on_matrices and (matrix := target.matrix):
        sides = range(1 if target.software else 2), range(2 if target.software else 4)
        pitch, sums = matrix.size // LANES + 1, list(product(*sides))
        vectors = matrix.size * pitch
        header = [*matrices.DIRECTIVES, *matrices.aliases(matrix)]
        header.append(f"var<workgroup> {STAGED}: array<vec4u, {len(sums) * vectors}>;")
        before = [
            f"{STAGED}[thread % {vectors}u] = vec4u({_TWO_ONES}u) + bitcast<vec4u>(data[0]);",
            "workgroupBarrier();",
            *(f"let a{i} = {matrices.load_left(f'{i}u', pitch)};" for i in sides[0]),
            *(f"let b{j} = {matrices.load_right(f'{j}u', pitch)};" for j in sides[1]),
            *(f"var sum{i}{j} = {matrices.ZEROS};" for i, j in sums),
        ]
        turn = [matrices.accumulate(f"sum{i}{j}", f"a{i}", f"b{j}") for i, j in sums]
        after = [
            *(
                matrices.store_sums(f"sum{i}{j}", f"{place * vectors}u", pitch)
                for place, (i, j) in enumerate(sums)
            ),
            "workgroupBarrier();",
            f"data[1] = bitcast<vec4f>({STAGED}[(thread + id.x) % {len(sums) * vectors}u]);",
        ]
        each = _THREADS // matrix.lanes * len(sums) * matrix.size**3
    else:
        header, chains = [], range(8)
        before = ["let a = data[0] + 1;", *(f"var sum{i} = a * f32(thread + {i});" for i in chains)]
        turn = [f"sum{i} = fma(sum{i}, a, a);" for _ in range(4) for i in chains]
        after = [f"data[1] = {' + '.join(f'sum{i}' for i in chains)};"]
        each = _THREADS * len(turn) * LANES
    lines = [
        *header,
        "@group(0) @binding(0) var<storage, read_write> data: array<vec4f>;",
        f"@compute @workgroup_size({_THREADS})",
        "fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) thread: u32) {",
        *before,
        f"for (var turn = 0u; turn < {turns}u + id.z; turn++) {{",
        *turn,
        "}",
        *after,
        "}",
    ]
    return Peak("\n".join(lines), workgroups, 2 * workgroups * turns * each)
