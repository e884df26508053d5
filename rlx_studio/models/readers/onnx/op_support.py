"""Support analysis before shapes are known: unsupported ops, and inputs that decide shapes."""

from collections import Counter
from collections.abc import Iterable
from functools import reduce
from operator import or_

import onnx

from rlx_studio.models.readers.onnx.definitions import BY_DEFINITION, op_name, runs_on_host
from rlx_studio.models.readers.onnx.ops import OPS
from rlx_studio.models.readers.onnx.tensors import is_weight

_WEIGHTS = 1
"""What a tensor depends on is a set of bits: this one for any weight, and one for each input."""

_MADE_FROM_SHAPES = ("ConstantOfShape", "Range")

_OPERANDS_READ = {"Shape": 0, "Size": 0, "CastLike": 1}
"""The ops that read the values of only their first few operands."""


class OpSupport:
    """Follows which inputs each tensor's values depend on. One that depends on none folds away."""

    def __init__(self, graph: onnx.GraphProto, inputs: Iterable[str]) -> None:
        self.unsupported = Counter[str]()
        bits = {name: _WEIGHTS << place for place, name in enumerate(inputs, start=1)}
        self._sources, self._shaping = dict(bits), 0
        self._visit(graph)
        self.shaping = {name for name, bit in bits.items() if bit & self._shaping}
        """The inputs whose values decide a shape, so that a graph holds for those values alone."""

    def _visit(self, graph: onnx.GraphProto) -> int:
        self._sources |= {x.name: _WEIGHTS for x in graph.initializer if is_weight(x)}
        for node in graph.node:
            name = op_name(node)
            sources = self._of(node.input[: _OPERANDS_READ.get(name)])
            for index, operand in enumerate(node.input):
                if name in OPS and OPS[name].must_know(index):
                    self._must_know(self._of([operand]))
            inner = [self._visit(x.g) for x in node.attribute if x.type == x.GRAPH]
            if name == "If":
                self._must_know(sources)
                sources = reduce(or_, inner, sources)
            elif name not in OPS and name not in BY_DEFINITION:
                if inner or not runs_on_host(node) or (sources and name not in _MADE_FROM_SHAPES):
                    self.unsupported[name] += 1
                elif sources:
                    self._must_know(sources)
            self._sources |= dict.fromkeys(filter(None, node.output), sources)
        return self._of(output.name for output in graph.output)

    def _of(self, names: Iterable[str]) -> int:
        return reduce(or_, (self._sources.get(name, 0) for name in names), 0)

    def _must_know(self, sources: int) -> None:
        if not sources & _WEIGHTS:
            self._shaping |= sources
