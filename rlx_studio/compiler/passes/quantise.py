"""Passes for the storage formats that a profile can ask for."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from rlx_studio.compiler.cache import GRAPH_CACHE_SIZE
from rlx_studio.compiler.passes.simplify import is_constant
from rlx_studio.ir.builder import Value
from rlx_studio.ir.graph import Graph, Node
from rlx_studio.ir.int8 import Dequantise, Quantise
from rlx_studio.ir.leaves import Param
from rlx_studio.ir.primitives import ExpertMatMul, Gather, MatMul
from rlx_studio.ir.rewrite import rewrite_values
from rlx_studio.ir.types import Array, Format
from rlx_studio.ir.weights import Weight

ACTIVATION_BLOCK = 32


@dataclass(frozen=True)
class Quantised(Weight):
    """A float weight, put into one of GGUF's block formats as it loads."""

    original: Weight
    blocks: Format

    @property
    def format(self) -> Format:
        return self.blocks

    @property
    def unrounded(self) -> Weight:
        return self.original

    def encoded(self) -> Array:
        from gguf import GGMLQuantizationType, quants

        values = np.asarray(self.original.load(), np.float32)
        return np.asarray(quants.quantize(values, GGMLQuantizationType[self.blocks.name]))

    def load(self) -> Array:
        from gguf import GGMLQuantizationType, quants

        return np.asarray(quants.dequantize(self.encoded(), GGMLQuantizationType[self.blocks.name]))

    def rows(self, start: int, count: int) -> Weight:
        span = self.original.rows(start, count)
        return Quantised(span.name, span.shape, span, self.blocks)


@lru_cache(GRAPH_CACHE_SIZE)
def quantise_weights(graph: Graph, blocks: Format) -> Graph:
    """Each matrix that is multiplied, if its rows are whole blocks and it is not in blocks yet."""

    def into(node: Node, value: Value) -> Value | None:
        if not isinstance(node.op, Param) or node.op.weight.format.block.values > 1:
            return None
        uses = [graph[reader] for reader in graph.readers[node.id]]
        multiplied = [
            isinstance(x.op, MatMul | ExpertMatMul) and x.inputs[1] == node.id for x in uses
        ]
        looked_up = (isinstance(use.op, Gather) for use in uses)
        if not any(multiplied) or not all(map(max, multiplied, looked_up)):
            return None
        if node.shape[-1] % blocks.block.values:
            return None
        weight = node.op.weight
        return value.builder.add(Param(Quantised(weight.name, weight.shape, weight, blocks)))

    return rewrite_values(graph, into)


@lru_cache(GRAPH_CACHE_SIZE)
def quantise_activations(graph: Graph) -> Graph:
    """What a matmul by weights reads is stored as int8, once for all the matmuls that share it."""
    decoded: dict[int, Value] = {}

    def into(node: Node, matmul: Value) -> Value | None:
        if not isinstance(node.op, MatMul) or not is_constant(graph, node.inputs[1]):
            return None
        x, weight = matmul.operands
        if x.id not in decoded:
            codes = x.apply(Quantise(ACTIVATION_BLOCK), name="quantise")
            decoded[x.id] = codes.apply(Dequantise(ACTIVATION_BLOCK, x.shape[-1]))
        return decoded[x.id].matmul(weight)

    return rewrite_values(graph, into, likeness=dict(enumerate(graph.nodes)))
