"""The error of a step, by output and by layer, with flipped expert choices told from rounding."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rlx_studio.compiler.compilation import Compilation
from rlx_studio.errors import StudioError
from rlx_studio.ir.backend import reference
from rlx_studio.ir.graph import Graph, Node
from rlx_studio.ir.leaves import Input
from rlx_studio.ir.primitives import TopK
from rlx_studio.ir.rewrite import lower
from rlx_studio.ir.sampling import NEXT_TOKEN
from rlx_studio.ir.types import Array, DType
from rlx_studio.lab.accuracy import EXACT, error_bound, relative_error
from rlx_studio.lab.measurement import Accuracy
from rlx_studio.lab.studies.rig import Rig


class Flip(NamedTuple):
    """A router that chose other experts than the reference would have."""

    scope: str
    tokens: int
    margin: float
    """How far a chosen score was below the cut, as a fraction of the largest score."""


class Verdict(NamedTuple):
    accuracy: Accuracy
    outputs: dict[str, float]
    layers: dict[str, float]
    flips: tuple[Flip, ...]


def check_max_error(max_error: float | None) -> None:
    if max_error is not None and not 0 < max_error < np.inf:
        raise StudioError(f"the error bound must be a number above 0, not {max_error}")


class Judge:
    """Holds the reference's answer for one graph, which is the slow part."""

    def __init__(self, rig: Rig, compilation: Compilation) -> None:
        self._rig, self._trial = rig, rig.trial(compilation)
        self._graph = lower(compilation.hir, lambda _: True)
        nodes = self._graph.nodes
        self._routers = [x for x in nodes if isinstance(x.op, TopK) and _layer(x) != "sampler"]
        self._layers = _layer_ends(self._graph)

    def accuracy(self, compilation: Compilation, bound: float | None = None) -> Accuracy:
        return self.verdict(compilation, bound, by_layer=False).accuracy

    def verdict(self, compilation: Compilation, bound: float | None, by_layer: bool) -> Verdict:
        """Inner values come from a second compile, which also stores them."""
        bound = bound or error_bound(compilation)
        got, expected = self._rig.outputs(compilation), self._expected
        # Logits that are allowed to differ may well draw another token.
        names = [name for name in got if name != NEXT_TOKEN or bound <= EXACT]
        flips, layers = tuple[Flip, ...](), {}
        if by_layer or (self._routers and max(_errors(got, expected, names).values()) > bound):
            inner = self._rig.outputs(self._rig.compile_graph(self._tapped, compilation.profile))
            if any(_differing(inner[_tap(x.id)], expected[_tap(x.id)]) for x in self._routers):
                following = self._following(inner)
                flips = tuple(filter(None, (_flip(x, inner, following) for x in self._routers)))
                if all(flip.margin <= bound for flip in flips):
                    expected = following
            errors = _errors(inner, expected, [_tap(node) for node in self._layers.values()])
            layers = {name: errors[_tap(node)] for name, node in self._layers.items()}
        outputs = _errors(got, expected, names)
        return Verdict(Accuracy(max(outputs.values()), bound), outputs, layers, flips)

    @cached_property
    def _tapped(self) -> Graph:
        return _with_taps(self._graph, [*self._layers.values(), *(x.id for x in self._routers)])

    @cached_property
    def _expected(self) -> dict[str, Array]:
        return self._evaluate(self._tapped, {})

    def _following(self, inner: Mapping[str, Array]) -> dict[str, Array]:
        """The reference when it takes the device's choices, with its own scores for them."""
        nodes = list(self._tapped.nodes)
        for router in self._routers:
            nodes[router.id] = router._replace(op=Input(_tap(router.id), router.type), inputs=())
        graph = replace(self._tapped, nodes=tuple(nodes))
        return self._evaluate(_with_taps(graph, [x.inputs[0] for x in self._routers]), inner)

    def _evaluate(self, graph: Graph, given: Mapping[str, Array]) -> dict[str, Array]:
        trial = self._trial
        return reference().evaluate(graph, {**given, **trial.inputs, **trial.state}, trial.position)


def _layer(node: Node) -> str:
    return node.scope.partition("/")[0]


def _layer_ends(graph: Graph) -> dict[str, int]:
    """For each top-level scope, the last of its floats that something outside it reads."""
    return {
        _layer(node): node.id
        for node in graph.nodes
        if _layer(node) and node.inputs and node.dtype is DType.F32
        if any(_layer(graph[reader]) != _layer(node) for reader in graph.readers[node.id])
    }


def _tap(node: int) -> str:
    return f"%{node}"


def _with_taps(graph: Graph, nodes: list[int]) -> Graph:
    named = dict(zip(graph.output_names, graph.outputs, strict=True)) | {_tap(x): x for x in nodes}
    return replace(graph, outputs=tuple(named.values()), output_names=tuple(named))


def _errors(
    got: Mapping[str, Array], expected: Mapping[str, Array], names: list[str]
) -> dict[str, float]:
    return {name: relative_error(got, {name: expected[name]}) for name in names}


def _differing(chosen: Array, others: Array) -> int:
    return int((np.sort(chosen) != np.sort(others)).any(axis=-1).sum())


def _flip(router: Node, inner: Mapping[str, Array], following: Mapping[str, Array]) -> Flip | None:
    chosen, scores = inner[_tap(router.id)], following[_tap(router.inputs[0])]
    best = np.argsort(-scores, kind="stable")[..., : chosen.shape[-1]]
    if not (tokens := _differing(chosen, best)):
        return None
    ours, theirs = (np.sort(np.take_along_axis(scores, ids, -1)) for ids in (chosen, best))
    return Flip(router.scope, tokens, float((theirs - ours).max() / (np.abs(theirs).max() or 1)))
