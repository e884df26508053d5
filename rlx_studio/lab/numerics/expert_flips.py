"""Tells a flipped expert choice from an error.

Rounding can tip a near tie in a router, and another expert then gives quite another output. So the
device's choices are read back, and the reference is evaluated again with those.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rlx_studio.ir.graph import Graph, Node
from rlx_studio.ir.leaves import Input
from rlx_studio.ir.primitives import TopK
from rlx_studio.ir.regions import top_scope
from rlx_studio.ir.rewrite import lower
from rlx_studio.ir.types import Array

Arrays = Mapping[str, Array]


class ExpertFlip(NamedTuple):
    """A router that chose other experts than the reference would have."""

    scope: str
    tokens: int
    margin: float
    """How far a chosen score was below the cut, as a fraction of the largest score."""


class Routing:
    def __init__(self, hir: Graph) -> None:
        self.graph = lower(hir, lambda _: True)
        choices = (x for x in self.graph.nodes if isinstance(x.op, TopK))
        self.routers = [x for x in choices if top_scope(x.scope) != "sampler"]

    def tapped(self, nodes: Iterable[int] = ()) -> Graph:
        """The graph, with each router's choices and each of these nodes as further outputs."""
        return _with_taps(self.graph, [*nodes, *(x.id for x in self.routers)])

    def following(
        self, tapped: Graph, inner: Arrays, evaluate: Callable[[Graph, Arrays], Arrays]
    ) -> tuple[Arrays, tuple[ExpertFlip, ...]]:
        """The reference when it takes the choices in `inner`, and how those differ from its own."""
        nodes = list(tapped.nodes)
        for router in self.routers:
            nodes[router.id] = router._replace(op=Input(tap(router.id), router.type), inputs=())
        graph = _with_taps(replace(tapped, nodes=tuple(nodes)), [x.inputs[0] for x in self.routers])
        expected = evaluate(graph, inner)
        return expected, tuple(filter(None, (_flip(x, inner, expected) for x in self.routers)))

    def differ(self, inner: Arrays, expected: Arrays) -> bool:
        return any(_differing(inner[tap(x.id)], expected[tap(x.id)]) for x in self.routers)


def near_ties(flips: Iterable[ExpertFlip], bound: float) -> bool:
    return all(flip.margin <= bound for flip in flips)


def tap(node: int) -> str:
    return f"%{node}"


def _with_taps(graph: Graph, nodes: list[int]) -> Graph:
    named = dict(zip(graph.output_names, graph.outputs, strict=True)) | {tap(x): x for x in nodes}
    return replace(graph, outputs=tuple(named.values()), output_names=tuple(named))


def _differing(chosen: Array, others: Array) -> int:
    return int((np.sort(chosen) != np.sort(others)).any(axis=-1).sum())


def _flip(router: Node, inner: Arrays, following: Arrays) -> ExpertFlip | None:
    chosen, scores = inner[tap(router.id)], following[tap(router.inputs[0])]
    best = np.argsort(-scores, kind="stable")[..., : chosen.shape[-1]]
    if not (tokens := _differing(chosen, best)):
        return None
    ours, theirs = (np.sort(np.take_along_axis(scores, ids, -1)) for ids in (chosen, best))
    return ExpertFlip(
        router.scope, tokens, float((theirs - ours).max() / (np.abs(theirs).max() or 1))
    )
