"""The stage builder: the prologue and epilogue expressions that every kind of anchor shares."""

import math
from collections.abc import Mapping

from rlx_studio.compiler.kernels.expressions import ExpressionReader, FormingError, Given
from rlx_studio.ir.graph import Graph, Node
from rlx_studio.ir.index import Index, Variable
from rlx_studio.ir.kernel import Call, Expression, Store
from rlx_studio.ir.primitives import Pointwise, Reshape, RowWrite, Transpose
from rlx_studio.ir.types import strides


def flat(*variables: Variable) -> Index:
    """The row-major index of an element with these coordinates."""
    index = Index()
    for variable in variables:
        index = index * variable.extent + Index.of(variable)
    return index


def call(function: str, *arguments: Expression) -> Call:
    return Call(arguments[0].dtype, function, arguments)


class StageBuilder:
    """One stage in the making: its anchors, and its outputs with the slot that each is stored in.

    `reader` gives the prologue, and `stores` the epilogue. `given` says how to load the nodes that
    the stage does not compute. With a `pair_stride`, the thread that owns one output of a matmul
    also owns the one that many columns on, so that the epilogue may mix the two.
    """

    def __init__(
        self,
        graph: Graph,
        given: Mapping[int, Given],
        anchors: list[Node],
        outputs: list[tuple[Node, int]],
        pair_stride: int = 0,
    ) -> None:
        self.graph = graph
        self.pair_stride = pair_stride
        self.given = dict(given)
        self.anchors = anchors
        self.outputs = outputs
        self.reader = ExpressionReader(graph, self.given)
        self._traced: dict[int, Index | None] = {}

    def only_anchor(self) -> Node:
        if len(self.anchors) > 1:
            raise FormingError(f"one {self.anchors[0].op.label} depends on another")
        return self.anchors[0]

    def own(self, anchor: Node, value: Expression, *coordinates: Variable) -> None:
        self.own_each(anchor, {flat(*coordinates): value})

    def own_each(self, anchor: Node, held: Mapping[Index, Expression]) -> None:
        """From now on the anchor can be read, but only at the elements that the thread holds."""

        def result(index: Index) -> Expression:
            if index not in held:
                raise FormingError(f"it reads parts of {anchor.op.label} that others compute")
            return held[index]

        self.given[anchor.id] = result

    def written(self, output: Node) -> Node:
        return self.graph[output.inputs[1]] if isinstance(output.op, RowWrite) else output

    def stores(self, outputs: list[tuple[Node, int]], *domain: Variable) -> tuple[Store, ...]:
        return self.stores_at(outputs, flat(*domain), math.prod(x.extent for x in domain))

    def stores_at(
        self, outputs: list[tuple[Node, int]], owned: Index, size: int
    ) -> tuple[Store, ...]:
        stores, self._traced = [], {}
        for output, slot in outputs:
            values = self.written(output)
            address = index = self._held(values, owned) or owned
            if values.type.size != size:
                raise FormingError("it would store tensors of different sizes")
            if isinstance(output.op, RowWrite):
                steps, starts = strides(output.shape), output.shape[1] - values.shape[1] + 1
                start = self.reader.start(output.inputs[2], starts)
                address = index.restride(values.shape, steps) + start * steps[1]
            stores.append(Store(slot, address, self.reader.at(values.id, index)))
        return tuple(stores)

    def _held(self, node: Node, owned: Index) -> Index | None:
        """Which of a node's elements comes from the anchor's `owned`, past any transposes."""
        if node.id not in self._traced:
            self._traced[node.id] = owned if node in self.anchors else self._passed_on(node, owned)
        return self._traced[node.id]

    def _passed_on(self, node: Node, owned: Index) -> Index | None:
        if node.id in self.given or not isinstance(node.op, Reshape | Transpose | Pointwise):
            return None
        for operand in map(self.graph.__getitem__, node.inputs):
            if operand.type.size == node.type.size and (index := self._held(operand, owned)):
                if not isinstance(node.op, Transpose):
                    return index
                steps = dict(zip(node.op.order, strides(node.shape), strict=True))
                return index.restride(
                    operand.shape, tuple(step for _, step in sorted(steps.items()))
                )
        return None
