"""The matmul epilogue, and the measure of an operand's locality, for the gemm and gemv emitters."""

from rlx_studio.ir.index import Index, Variable
from rlx_studio.ir.kernel import Expression, MatMulStage, loads
from rlx_studio_wgpu.wgsl.shader import Shader
from rlx_studio_wgpu.wgsl.text import Code

_NEIGHBOURS = 32
_SECTOR = 8
"""The elements that a GPU fetches from memory at once."""


def define_epilogue(shader: Shader, stage: MatMulStage) -> str:
    products = [Code(f"product{i}") for i in range(len(stage.rights) + stage.squares)]
    place = [stage.batch, stage.m, stage.n]
    return shader.stores("epilogue", stage.stores, place, products, vector=False)


def scatter(value: Expression, axis: Variable) -> float:
    """The sectors of memory that are fetched for each element, if threads lie along this axis."""
    steps = range(min(axis.extent, _NEIGHBOURS))
    sectors = {
        (load.binding, _offset(load.address, axis, step) // _SECTOR)
        for load in loads(value)
        for step in steps
    }
    return len(sectors) / len(steps)


def _offset(address: Index, axis: Variable, step: int) -> int:
    return address.substitute({x: Index(offset=step * (x == axis)) for x in address.atoms()}).offset
