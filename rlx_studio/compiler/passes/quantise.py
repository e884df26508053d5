"""Passes for the storage formats that a profile can ask for."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from rlx_studio.array_cache import ArrayCache
from rlx_studio.compiler.cache import GRAPH_CACHE_SIZE
from rlx_studio.compiler.passes.block_encoder import encode
from rlx_studio.compiler.passes.simplify import is_constant
from rlx_studio.errors import StudioError
from rlx_studio.ir.builder import Value
from rlx_studio.ir.graph import Graph, Node, join_scope
from rlx_studio.ir.int8 import Dequantise, Quantise
from rlx_studio.ir.leaves import Param
from rlx_studio.ir.primitives import ExpertMatMul, Gather, MatMul
from rlx_studio.ir.rewrite import rewrite_values
from rlx_studio.ir.types import Array, Format
from rlx_studio.ir.weights import Weight
from rlx_studio.profile.fields import ScaleChoice, StorageSettings, WeightStorage
from rlx_studio.profile.weight_mix import ScopedFormat, WeightMix, read_columns

ACTIVATION_BLOCK = 32

_WORTH_CACHING = 1 << 18
"""Fewer values than this are fitted about as quickly as a file is written."""


@dataclass(frozen=True)
class Quantised(Weight):
    """A weight, put into one of GGUF's formats as it loads."""

    original: Weight
    blocks: Format
    fitted: bool = False
    """Whether its scales are fitted. Those of a K format always are."""
    importance: str = ""
    """The columns that count more in that fit, as a `WeightMix` spells them."""

    @property
    def format(self) -> Format:
        return self.blocks

    @property
    def unrounded(self) -> Weight:
        return self.original

    def encoded(self) -> Array:
        from gguf import GGMLQuantizationType, quants

        values, block = np.asarray(self.original.load(), np.float32), self.blocks.block.values
        if block > 32 or (block > 1 and self.fitted):
            importance, columns = np.ones(self.shape[-1]), read_columns(self.importance)
            importance[list(columns)] = list(columns.values())
            fit = partial(encode, values, self.blocks, importance)
            if values.size < _WORTH_CACHING:
                return fit()
            return ArrayCache("weights", (self.shape, self.blocks, columns)).get(values, fit)
        return quants.quantize(values, GGMLQuantizationType[self.blocks.name]).view(np.uint8)

    def load(self) -> Array:
        from gguf import GGMLQuantizationType, quants

        return np.asarray(quants.dequantize(self.encoded(), GGMLQuantizationType[self.blocks.name]))

    def rows(self, start: int, count: int) -> Weight:
        span = self.original.rows(start, count)
        return replace(self, name=span.name, shape=span.shape, original=span)


class Matrix(NamedTuple):
    """A weight that a profile can give a format: one that is multiplied, or an embedding table."""

    node: int
    weight: Weight
    names: tuple[str, ...]
    """The scope and role of each op that reads it, the matmuls first."""
    multiplied: bool

    @property
    def name(self) -> str:
        return self.names[0]

    def fits(self, format: WeightStorage) -> bool:
        """Whether its rows are whole blocks."""
        return format == "as_loaded" or self.weight.shape[-1] % Format(format).block.values == 0


@lru_cache(GRAPH_CACHE_SIZE)
def matrices(graph: Graph) -> tuple[Matrix, ...]:
    return tuple(_matrices(graph))


def _matrices(graph: Graph) -> Iterator[Matrix]:
    for node in graph.nodes:
        if not isinstance(node.op, Param):
            continue
        uses = [graph[reader] for reader in graph.readers[node.id]]
        products = [
            x for x in uses if isinstance(x.op, MatMul | ExpertMatMul) and x.inputs[1] == node.id
        ]
        lookups = [x for x in uses if isinstance(x.op, Gather)]
        embeds = any(x.role == "embed" for x in lookups)
        if (products or embeds) and len(products + lookups) == len(uses):
            names = dict.fromkeys(join_scope(x.scope, x.role) for x in products + lookups)
            yield Matrix(node.id, node.op.weight, tuple(names), bool(products))


@lru_cache(GRAPH_CACHE_SIZE)
def quantise_weights(graph: Graph, storage: StorageSettings, mix: WeightMix) -> Graph:
    """`storage.weights` is for the float matrices that are multiplied. A scoped format is for any
    matrix that it matches, even one that is in blocks already."""
    found, importance = matrices(graph), dict(mix.importance)
    formats = {
        x.node: storage.weights
        for x in found
        if x.multiplied and x.weight.format.block.values == 1 and x.fits(storage.weights)
    }
    for scoped in mix.formats:
        formats |= {x.node: scoped.format for x in _matched(scoped, found, graph.name)}
    nodes, fitted = list(graph.nodes), storage.scales is ScaleChoice.FITTED
    for node, weight, (name, *_), _ in found:
        if (format := formats.get(node, "as_loaded")) in ("as_loaded", weight.format):
            continue
        columns = importance.get(name, "") if fitted else ""
        if max(read_columns(columns), default=0) >= weight.shape[-1]:
            raise StudioError(
                f"[studio.mix.importance] names a column past the {weight.shape[-1]} of {name},"
                " so it is of another model; tune again, or remove it"
            )
        held = Quantised(weight.name, weight.shape, weight, Format(format), fitted, columns)
        nodes[node] = nodes[node]._replace(op=Param(held))
    return Graph(graph.name, tuple(nodes), graph.outputs, graph.output_names)


def _matched(scoped: ScopedFormat, found: Sequence[Matrix], model: str) -> list[Matrix]:
    named = [x for x in found if scoped.matches(*x.names)]
    if not named:
        examples = ", ".join(dict.fromkeys(x.name for x in (*found[:2], *found[-1:])))
        advice = f"its weights have names such as {examples}" if found else "it has no matrices"
        raise StudioError(f"{scoped.key} matches no weight of {model}; {advice}")
    if not (fitting := [x for x in named if x.fits(scoped.format)]):
        raise StudioError(
            f"{scoped} fits no weight: the rows of {named[0].name} hold"
            f" {named[0].weight.shape[-1]} values, and a block {Format(scoped.format).block.values}"
        )
    return fitting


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
