"""The functions that both matmul templates call."""

from typing import NamedTuple

from rlx_studio.ir.kernel import MatMulStage
from rlx_studio_wgpu.wgsl.shader import Shader
from rlx_studio_wgpu.wgsl.text import Code


class Operands(NamedTuple):
    left: str
    rights: list[str]
    store: str


def define_operands(shader: Shader, stage: MatMulStage) -> Operands:
    batch, m, n, k = stage.batch, stage.m, stage.n, stage.k
    left = shader.vector("left", stage.left, [batch, m, k])
    rights = [shader.vector(f"right{i}", x, [batch, n, k]) for i, x in enumerate(stage.rights)]
    products = [Code(f"product{i}") for i in range(len(rights) + stage.squares)]
    store = shader.stores("store", stage.stores, [batch, m, n], products, vector=False)
    return Operands(left, rights, store)
