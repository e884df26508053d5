"""Which inputs' values decide a shape or a branch, found before any shape is known."""

from collections.abc import Iterable
from functools import reduce
from operator import or_

import onnx

from rlx_studio.models.readers.onnx.definitions import op_name
from rlx_studio.models.readers.onnx.ops import OPS
from rlx_studio.models.readers.onnx.tensors import is_weight

_WEIGHTS = 1
"""What a tensor depends on is a set of bits: this one for any weight, and one for each input."""

MADE_FROM_SHAPES = ("ConstantOfShape", "Range")

_OPERANDS_READ = {"Shape": 0, "Size": 0, "CastLike": 1, "EyeLike": 0, "SequenceLength": 0}
"""The ops that read the values of only their first few operands."""

_CONTROLS = {"If": 1, "Loop": 2}
"""How many of an op's first operands say which of its bodies run, and how often."""


class Shaping:
    """Follows which inputs each tensor's values depend on. One that depends on none folds away."""

    def __init__(self, graph: onnx.GraphProto, inputs: Iterable[str]) -> None:
        bits = {name: _WEIGHTS << place for place, name in enumerate(inputs, start=1)}
        self._sources, self._shapes, self._branches = dict(bits), 0, 0
        self._visit(graph)
        self.shapes = {name for name, bit in bits.items() if bit & self._shapes}
        """The inputs whose values decide a shape, so that a graph holds for those values alone."""
        self.branches = {name for name, bit in bits.items() if bit & self._branches}
        """Those whose values decide an If or a Loop."""

    def _visit(self, graph: onnx.GraphProto) -> int:
        self._sources |= {x.name: _WEIGHTS for x in graph.initializer if is_weight(x)}
        for node in graph.node:
            name = op_name(node)
            sources = self._of(node.input[: _OPERANDS_READ.get(name)])
            for index, operand in enumerate(node.input):
                if name in MADE_FROM_SHAPES or (name in OPS and OPS[name].must_know(index)):
                    self._shapes |= self._unless_weighted(operand)
                if index < _CONTROLS.get(name, 0):
                    self._branches |= self._unless_weighted(operand)
            for body in (x.g for x in node.attribute if x.type == x.GRAPH):
                pairs = zip(body.input, node.input, strict=False)
                self._sources |= {x.name: self._of([y]) for x, y in pairs}
                sources |= self._visit(body)
            self._sources |= dict.fromkeys(filter(None, node.output), sources)
        return self._of(output.name for output in graph.output)

    def _of(self, names: Iterable[str]) -> int:
        return reduce(or_, (self._sources.get(name, 0) for name in names), 0)

    def _unless_weighted(self, name: str) -> int:
        return 0 if (sources := self._of([name])) & _WEIGHTS else sources
