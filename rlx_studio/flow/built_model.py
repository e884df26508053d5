"""BuiltModel: the HIR, weights and profile that building a flow gives."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from rlx_studio.errors import unknown
from rlx_studio.flow.shape import Shape
from rlx_studio.flow.side_outputs import named_by_place
from rlx_studio.flow.weights import literal
from rlx_studio.ir.graph import Graph, Node
from rlx_studio.ir.leaves import Param
from rlx_studio.ir.rewrite import lower
from rlx_studio.ir.types import Array
from rlx_studio.ir.verify import verify
from rlx_studio.ir.weights import Weight
from rlx_studio.profile.compile_profile import CompileProfile, load_profile


@dataclass(frozen=True)
class BuiltModel:
    """A graph of static shapes, and the profile to compile it with."""

    hir: Graph
    profile: CompileProfile

    @classmethod
    def from_hir(cls, hir: Graph, params: Mapping[str, ArrayLike] | None = None) -> Self:
        """A graph with the default profile. `params` replace the weights of those names."""
        given, known = params or {}, [weight.name for weight in _weights(hir)]
        for name in given.keys() - known:
            raise unknown("param", name, known)

        def filled(node: Node) -> Node:
            if isinstance(node.op, Param) and (name := node.op.weight.name) in given:
                return node._replace(op=Param(literal(name, given[name], node.shape)))
            return node

        verify(hir)
        return cls(replace(hir, nodes=tuple(map(filled, hir.nodes))), CompileProfile())

    from_graph = from_hir

    @property
    def module(self) -> Graph:
        return self.hir

    @property
    def params(self) -> dict[str, Array]:
        """Every weight by name, flat and in its stored order. This reads them all."""
        return {x.name: np.array(x.load(), np.float32).ravel() for x in _weights(self.hir)}

    @property
    def primary_shape(self) -> Shape:
        return Shape(*self.hir[self.hir.outputs[0]].type)

    @property
    def output_names(self) -> tuple[str, ...]:
        return self.hir.output_names

    def with_extra_hir_outputs(self, ids: Iterable[int]) -> Self:
        """Keep the primary output, and replace any others by these nodes."""
        primary = self.output_names[0], self.hir.outputs[0]
        extras = named_by_place(self.hir.nodes, ids, taken=primary[0])
        names, outputs = zip(primary, *extras, strict=True)
        hir = replace(self.hir, outputs=outputs, output_names=names)
        verify(hir)
        return replace(self, hir=hir)

    def with_execution_config(self, config: CompileProfile | str) -> Self:
        """Swap the profile for another, or for the preset or file of that name."""
        return replace(self, profile=load_profile(config) if isinstance(config, str) else config)

    def lower(self) -> Self:
        """Expand the blocks. Norms, RoPE and attention stay whole, and no pass runs."""
        return replace(self, hir=lower(self.hir, whole=lambda _: True))

    def into_hir(self) -> Graph:
        return self.hir

    into_graph_module = into_hir

    def into_parts(self) -> tuple[Graph, dict[str, Array]]:
        return self.hir, self.params

    def into_graph(self) -> Graph:
        return self.lower().hir

    def into_graph_parts(self) -> tuple[Graph, dict[str, Array]]:
        return self.lower().into_parts()


def _weights(hir: Graph) -> list[Weight]:
    return [node.op.weight for node in hir.nodes if isinstance(node.op, Param)]
