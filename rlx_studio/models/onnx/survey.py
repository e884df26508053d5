"""What can be told of a graph before any shape is known."""

from collections import Counter
from collections.abc import Iterable

import onnx

from rlx_studio.models.onnx.definitions import BY_DEFINITION, op_name, runs_on_host
from rlx_studio.models.onnx.ops import OPS
from rlx_studio.models.onnx.tensors import is_weight

_WEIGHTS = ""
"""Stands among the names of inputs, for a dependence on any weight."""

_MADE_FROM_SHAPES = ("ConstantOfShape", "Range")

_OPERANDS_READ = {"Shape": 0, "Size": 0, "CastLike": 1}
"""The ops that read the values of only their first few operands."""


class Survey:
    """Follows which inputs each tensor's values depend on. One that depends on none folds away."""

    def __init__(self, graph: onnx.GraphProto, inputs: Iterable[str]) -> None:
        self.unsupported = Counter[str]()
        self.shaping = set[str]()
        """The inputs whose values decide a shape, so that a graph holds for those values alone."""
        self._sources = {name: frozenset([name]) for name in inputs}
        self._visit(graph)

    def _visit(self, graph: onnx.GraphProto) -> frozenset[str]:
        self._sources |= {x.name: frozenset([_WEIGHTS]) for x in graph.initializer if is_weight(x)}
        for node in graph.node:
            name = op_name(node)
            sources = self._of(node.input[: _OPERANDS_READ.get(name)])
            for index, operand in enumerate(node.input):
                if name in OPS and OPS[name].must_know(index):
                    self._must_know(self._of([operand]))
            inner = [self._visit(x.g) for x in node.attribute if x.type == x.GRAPH]
            if name == "If":
                self._must_know(sources)
                sources = sources.union(*inner)
            elif name not in OPS and name not in BY_DEFINITION:
                if inner or not runs_on_host(node) or (sources and name not in _MADE_FROM_SHAPES):
                    self.unsupported[name] += 1
                elif sources:
                    self._must_know(sources)
            self._sources |= dict.fromkeys(filter(None, node.output), sources)
        return self._of(output.name for output in graph.output)

    def _of(self, names: Iterable[str]) -> frozenset[str]:
        return frozenset[str]().union(*(self._sources.get(name, ()) for name in names))

    def _must_know(self, sources: frozenset[str]) -> None:
        if _WEIGHTS not in sources:
            self.shaping |= sources
