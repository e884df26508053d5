"""Generated weights and inputs for a graph file, chosen to suit the ops that read them."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from rlx_studio.ir.blocks import GatedDeltaNet, Linear, MultiHeadAttention, RoPE, SwiGLU
from rlx_studio.ir.composites import LayerNorm, RmsNorm
from rlx_studio.ir.graph import Graph, Node
from rlx_studio.ir.leaves import Input, Param
from rlx_studio.ir.primitives import Concat, Gather, MatMul, Pointwise, View
from rlx_studio.ir.spatial import Conv
from rlx_studio.ir.types import Array, Dims, DType
from rlx_studio.ir.weights import Weight
from rlx_studio.models import inputs
from rlx_studio.models.readers.rlx_json.quantized import Dequantize

_ROPE_BASE = 10_000.0
_INT8 = 127
_CONVERSIONS = (Pointwise("to_i32"), Pointwise("to_f32"))


@dataclass(frozen=True)
class Uniform(Weight):
    """Noise between two bounds, seeded by its name."""

    low: float = -0.1
    high: float = 0.1
    whole: bool = False

    def load(self) -> Array:
        seed = hashlib.blake2b(self.name.encode(errors="replace"), digest_size=16).digest()
        values = np.random.default_rng(int.from_bytes(seed)).random(self.shape, np.float32)
        values = np.asarray(values * (self.high - self.low) + self.low, np.float32)
        return np.rint(values) if self.whole else values


@dataclass(frozen=True)
class RopeTable(Weight):
    """A row for each position from `start` on, and a column for each pair of a head."""

    sine: bool
    start: int

    def load(self) -> Array:
        rows, pairs = math.prod(self.shape[:-1]), self.shape[-1]
        speeds = _ROPE_BASE ** -(np.arange(pairs) / pairs)
        angles = np.outer(self.start + np.arange(rows), speeds).reshape(self.shape)
        return np.asarray((np.sin if self.sine else np.cos)(angles), np.float32)


def unread_weight(name: str, shape: Dims) -> Weight:
    """A param before its readers are known. Upstream's flows name their zero vectors so."""
    return Uniform(name, shape, 0.0, 0.0) if "zero" in name else Uniform(name, shape)


def is_zero(weight: Weight) -> bool:
    return isinstance(weight, Uniform) and weight.low == weight.high == 0


def with_suitable_weights(graph: Graph, past: int) -> Graph:
    def suited(node: Node) -> Node:
        match node.op:
            case Param(Uniform() as weight) if not is_zero(weight):
                return node._replace(op=Param(_suited(weight, graph, node, past) or weight))
        return node

    return replace(graph, nodes=tuple(map(suited, graph.nodes)))


def example_inputs(graph: Graph, past: int) -> dict[str, Array]:
    arrays = inputs.examples(graph)
    for node in graph.nodes:
        if isinstance(node.op, Input) and node.dtype is DType.F32:
            noise = Uniform(node.op.name, node.shape)
            if suited := _suited(noise, graph, node, past):
                arrays[node.op.name] = suited.load()
    return arrays


def _suited(noise: Uniform, graph: Graph, node: Node, past: int) -> Weight | None:
    """Values for the first reader that asks anything of them."""

    def between(low: float, high: float, whole: bool = False) -> Weight:
        return replace(noise, low=low, high=high, whole=whole)

    def summed_over(terms: int) -> Weight:
        return between(-math.sqrt(3 / terms), math.sqrt(3 / terms))

    for reader, position in _uses(graph, node):
        shape = graph[reader.inputs[position]].shape
        match reader.op, position:
            case RoPE(), 1 | 2:
                return RopeTable(noise.name, noise.shape, position == 2, past)
            case GatedDeltaNet(), 0 | 1:
                return summed_over(shape[-1])
            case GatedDeltaNet(), 3:
                return between(-0.5, 0.0)
            case GatedDeltaNet(), 4:
                return between(0.0, 1.0)
            case (Pointwise("log" | "sqrt" | "rsqrt" | "pow"), 0) | (Pointwise("div"), 1):
                return between(0.5, 1.5)
            case _ if isinstance(node.op, Input):
                continue
            case (Linear() | MatMul(), 1) | (SwiGLU(), 1 | 2 | 3):
                return summed_over(shape[-1])
            case Conv(), 1:
                return summed_over(math.prod(shape[1:]))
            case (RmsNorm() | LayerNorm(), 1) | (Pointwise("mul"), _):
                return between(0.9, 1.1)
            case Gather(), 0:
                return summed_over(1)
            case Gather(), 1:
                return between(0, graph[reader.inputs[0]].shape[0] - 1, whole=True)
            case MultiHeadAttention(core=core), 3 | 4 if core.mask == "keep":
                return between(1.0, 1.0)
            case Dequantize(), 0:
                return between(-_INT8, _INT8, whole=True)
            case Dequantize(rows=rows), 1:
                step = math.sqrt(3 / rows) / _INT8
                return between(0.9 * step, 1.1 * step)
    return None


def _uses(graph: Graph, node: Node) -> Iterator[tuple[Node, int]]:
    """The ops that compute with a node's values, each with the place where it takes them."""
    pending, seen = [node.id], {node.id}
    for source in pending:
        for reader in (graph[x] for x in graph.readers[source]):
            if not (isinstance(reader.op, View | Concat) or reader.op in _CONVERSIONS):
                yield reader, reader.inputs.index(source)
            elif reader.id not in seen:
                seen.add(reader.id)
                pending.append(reader.id)
