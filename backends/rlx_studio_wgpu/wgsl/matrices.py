"""Subgroup matrices in WGSL. Their syntax is Dawn's and still moves, so only this module spells it.

Every matrix is loaded from, or stored to, one array of 16-byte vectors in workgroup memory.
Offsets and pitches count those vectors, and must be the same throughout a subgroup.
"""

from rlx_studio.ir.target import MatrixShape

STAGED = "staged"
SUBGROUP = "subgroup_id"
BUILTIN = f"@builtin(subgroup_id) {SUBGROUP}: u32"
ZEROS = "Sums()"

DIRECTIVES = ["enable f16;", "enable subgroups;", "enable chromium_experimental_subgroup_matrix;"]


def aliases(matrix: MatrixShape) -> list[str]:
    sizes = f"{matrix.size}, {matrix.size}"
    return [
        f"alias Left = subgroup_matrix_left<f16, {sizes}>;",
        f"alias Right = subgroup_matrix_right<f16, {sizes}>;",
        f"alias Sums = subgroup_matrix_result<f32, {sizes}>;",
    ]


def load_left(at: str, pitch: int) -> str:
    return _load("Left, row_major", at, pitch)


def load_right(at: str, pitch: int, *, lines_along_k: bool = True) -> str:
    return _load(f"Right, {'col' if lines_along_k else 'row'}_major", at, pitch)


def load_sums(at: str, pitch: int) -> str:
    return _load("Sums, row_major", at, pitch)


def store_sums(sums: str, at: str, pitch: int) -> str:
    return f"subgroupMatrixStore<row_major>(&{STAGED}, {at}, {sums}, {pitch}u);"


def accumulate(sums: str, left: str, right: str) -> str:
    return f"{sums} = subgroupMatrixMultiplyAccumulate({left}, {right}, {sums});"


def _load(kind: str, at: str, pitch: int) -> str:
    return f"subgroupMatrixLoad<{kind}>(&{STAGED}, {at}, {pitch}u)"
