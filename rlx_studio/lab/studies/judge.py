"""The error of a step, by output and by layer, with flipped expert choices told from rounding."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from rlx_studio.compiler.compilation import Compilation
from rlx_studio.errors import StudioError
from rlx_studio.ir.graph import Graph, Node
from rlx_studio.ir.types import DType
from rlx_studio.lab.accuracy import compared, error_bound, relative_error
from rlx_studio.lab.measurement import Accuracy
from rlx_studio.lab.routing import Arrays, Flip, Routing, near_ties, tap
from rlx_studio.lab.studies.rig import Rig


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
        self._routing = Routing(compilation.hir)
        self._layers = _layer_ends(self._routing.graph)
        self._tapped = self._routing.tapped(self._layers.values())

    def accuracy(self, compilation: Compilation, bound: float | None = None) -> Accuracy:
        return self.verdict(compilation, bound, by_layer=False).accuracy

    def verdict(self, compilation: Compilation, bound: float | None, by_layer: bool) -> Verdict:
        """Inner values come from a second compile, which also stores them."""
        bound = bound or error_bound(compilation)
        got, expected = self._rig.outputs(compilation), self._expected
        names = compared(got, bound)
        flips, layers = tuple[Flip, ...](), {}
        routing = self._routing
        if by_layer or (routing.routers and max(_errors(got, expected, names).values()) > bound):
            inner = self._rig.outputs(self._rig.compile_graph(self._tapped, compilation.profile))
            if routing.differ(inner, expected):
                following, flips = routing.following(self._tapped, inner, self._trial.reference)
                expected = following if near_ties(flips, bound) else expected
            errors = _errors(inner, expected, [tap(node) for node in self._layers.values()])
            layers = {name: errors[tap(node)] for name, node in self._layers.items()}
        outputs = _errors(got, expected, names)
        return Verdict(Accuracy(max(outputs.values()), bound), outputs, layers, flips)

    @cached_property
    def _expected(self) -> Arrays:
        expected = self._trial.reference(self._tapped)
        for name in self._trial.hir.output_names:
            if np.isnan(expected[name]).any():
                raise StudioError(
                    f"on these inputs the model's output {name!r} holds NaN even in the reference,"
                    " so it has no error to measure"
                )
        return expected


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


def _errors(got: Arrays, expected: Arrays, names: list[str]) -> dict[str, float]:
    return {name: relative_error(got, {name: expected[name]}) for name in names}
