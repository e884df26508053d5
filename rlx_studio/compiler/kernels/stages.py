"""From a kernel's body to its stages: each connected part is a branch around one kind of anchor."""

import math
from collections.abc import Callable, Iterator
from functools import partial

from rlx_studio.compiler.kernels.expressions import FormingError, Given, Reader, broadcast_index
from rlx_studio.ir.builder import trace
from rlx_studio.ir.composites import Attention
from rlx_studio.ir.graph import Graph, Node, Op
from rlx_studio.ir.index import Index, Lookup, Variable
from rlx_studio.ir.kernel import (
    AttentionStage,
    Binding,
    Expression,
    Load,
    MapStage,
    MatMulStage,
    Number,
    Reduction,
    Result,
    RowStage,
    ScanStage,
    Stage,
    StepPosition,
    Store,
    TopKStage,
)
from rlx_studio.ir.leaves import Input
from rlx_studio.ir.primitives import DeltaScan, ExpertMatMul, MatMul, Reduce, RowWrite, TopK, View
from rlx_studio.ir.rewrite import lower
from rlx_studio.ir.types import DType, Type, strides


def form_stages(body: Graph, bindings: tuple[Binding, ...]) -> tuple[Stage, ...]:
    graph = lower(body, whole=lambda op: isinstance(op, Attention))
    return tuple(_Branch(graph, bindings, part).stage() for part in _connected_parts(graph))


def _connected_parts(graph: Graph) -> Iterator[list[Node]]:
    """Two parts may read the same binding, but no computed value passes between them."""
    parts: dict[int, frozenset[int]] = {}
    for node in graph.nodes:
        earlier = [parts[operand] for operand in node.inputs if operand in parts]
        if earlier or node.id in graph.outputs or (node.inputs and not isinstance(node.op, View)):
            joined = frozenset({node.id}).union(*earlier)
            parts |= dict.fromkeys(joined, joined)
    for part in dict.fromkeys(parts.values()):
        yield [graph[node] for node in sorted(part)]


def _flat(*variables: Variable) -> Index:
    """The row-major index of an element with these coordinates."""
    index = Index()
    for variable in variables:
        index = index * variable.extent + Index.of(variable)
    return index


class _Branch:
    def __init__(self, graph: Graph, bindings: tuple[Binding, ...], nodes: list[Node]) -> None:
        self.graph = graph
        self.anchors = [node for node in nodes if type(node.op) in _FORMERS]
        slots = {binding.name: slot for slot, binding in enumerate(bindings)}
        stored = zip(graph.outputs, graph.output_names, strict=True)
        self.outputs = [(graph[x], slots[name]) for x, name in stored if graph[x] in nodes]
        self.given: dict[int, Given] = {
            node.id: partial(Load, node.dtype, slots[node.op.name])
            for node in graph.nodes
            if isinstance(node.op, Input)
        }
        self.reader = Reader(graph, self.given)

    def stage(self) -> Stage:
        kinds = {type(anchor.op): anchor.op.label for anchor in self.anchors}
        if len(kinds) > 1:
            raise FormingError(f"no template runs {' and '.join(kinds.values())} together")
        if kinds:
            return _FORMERS[type(self.anchors[0].op)](self)
        element = Variable("element", self._written(self.outputs[0][0]).type.size)
        return MapStage(element, self._stores(self.outputs, element))

    def _row(self) -> RowStage:
        shape = self.graph[self.anchors[0].inputs[0]].shape
        row, column = Variable("row", math.prod(shape[:-1])), Variable("column", shape[-1])
        reductions = []
        for number, anchor in enumerate(self.anchors):
            assert isinstance(anchor.op, Reduce)
            rows = self.graph[anchor.inputs[0]]
            if (anchor.type.size, rows.shape[-1]) != (row.extent, column.extent):
                raise FormingError("its reductions run over different rows")
            term = self.reader.at(rows.id, _flat(row, column))
            reductions.append(Reduction(anchor.op.kind, term))
            self._own(anchor, number, row)
        once = [x for x in self.outputs if self._written(x[0]).type.size == row.extent]
        each = self._stores([x for x in self.outputs if x not in once], row, column)
        return RowStage(row, column, tuple(reductions), each, self._stores(once, row))

    def _matmul(self) -> MatMulStage:
        first = self.anchors[0]
        if (
            len({(anchor.inputs[0], self.graph[anchor.inputs[1]].type) for anchor in self.anchors})
            > 1
        ):
            raise FormingError("its matmuls do not share an activation and a shape")
        left, right = (self.graph[operand].shape for operand in first.inputs)
        *batches, rows, columns = first.shape
        one_matrix = math.prod(right[:-2]) == 1
        batch = Variable("batch", 1 if one_matrix else math.prod(batches))
        m = Variable("m", math.prod(batches) * rows // batch.extent)
        n, k = Variable("n", columns), Variable("k", left[-1])
        left_index = broadcast_index(_flat(batch, m, k), (*batches, *left[-2:]), left)
        right_index = broadcast_index(_flat(batch, n, k), (*batches, *right[-2:]), right)
        activation = self.reader.at(first.inputs[0], left_index)
        rights = tuple(self.reader.at(anchor.inputs[1], right_index) for anchor in self.anchors)
        for number, anchor in enumerate(self.anchors):
            self._own(anchor, number, batch, m, n)
        stores = self._stores(self.outputs, batch, m, n)
        return MatMulStage(batch, m, n, k, activation, rights, stores)

    def _experts(self) -> MatMulStage:
        """Each (token, slot) is a one-row matmul whose weights are looked up."""
        first = self.anchors[0]
        x, weights, ids = (self.graph[operand] for operand in first.inputs)
        if len({(a.inputs[::2], self.graph[a.inputs[1]].type) for a in self.anchors}) > 1:
            raise FormingError("its matmuls do not share an activation, experts and a shape")
        experts, columns, depth = weights.shape
        batch, m, n, k = map(Variable, ("batch", "m", "n", "k"), (ids.type.size, 1, columns, depth))
        activation = self.reader.at(
            x.id, broadcast_index(_flat(batch, k), (*ids.shape, depth), x.shape)
        )
        expert = Index.of(Lookup(self.reader.at(ids.id, _flat(batch)), experts))
        address = expert * (columns * depth) + _flat(n, k)
        rights = tuple(self.reader.at(anchor.inputs[1], address) for anchor in self.anchors)
        for number, anchor in enumerate(self.anchors):
            self._own(anchor, number, batch, n)
        return MatMulStage(batch, m, n, k, activation, rights, self._stores(self.outputs, batch, n))

    def _top_k(self) -> TopKStage:
        anchor = self._only_anchor()
        *rows, width = self.graph[anchor.inputs[0]].shape
        extents = math.prod(rows), width, anchor.shape[-1]
        row, column, rank = map(Variable, ("row", "column", "rank"), extents)
        value = self.reader.at(anchor.inputs[0], _flat(row, column))
        self._own(anchor, 0, row, rank)
        return TopKStage(row, column, rank, value, self._stores(self.outputs, row, rank))

    def _scan(self) -> ScanStage:
        anchor = self._only_anchor()
        names = "batch", "token", "head", "depth"
        batch, token, head, depth = map(Variable, names, self.graph[anchor.inputs[0]].shape)
        column, row = Variable("column", anchor.shape[3]), Variable("row", anchor.shape[1])
        keys, gates = _flat(batch, token, head, depth), _flat(batch, token, head)
        values, memory = _flat(batch, token, head, column), _flat(batch, depth, head, column)
        q, k, v, g, beta, start = map(
            self.reader.at, anchor.inputs, (keys, keys, values, gates, gates, memory)
        )
        self._own(anchor, 0, batch, row, head, column)
        stores = self._stores(self.outputs, batch, row, head, column)
        return ScanStage(batch, token, head, depth, column, row, q, k, v, g, beta, start, stores)

    def _only_anchor(self) -> Node:
        if len(self.anchors) > 1:
            raise FormingError(f"one {self.anchors[0].op.label} depends on another")
        return self.anchors[0]

    def _attention(self) -> AttentionStage:
        anchor = self._only_anchor()
        assert isinstance(anchor.op, Attention)
        q, k, v, *extras = (self.graph[operand] for operand in anchor.inputs)
        batch, query, head, depth = map(Variable, ("batch", "query", "head", "depth"), q.shape)
        key, width, kv_heads = (
            Variable("key", k.shape[1]),
            Variable("width", v.shape[3]),
            k.shape[2],
        )
        group = head.extent // kv_heads
        cached_row = _flat(batch, key) * kv_heads + Index.of(head) // group

        products = Type((batch.extent, kv_heads, group, query.extent, key.extent))
        scoring = trace(anchor.op.score, [products, *(extra.type for extra in extras)])
        given: list[Given] = [lambda _: Result(DType.F32, 0)]
        given += [partial(self.reader.at, extra.id) for extra in extras]
        scores = Reader(scoring, dict(enumerate(given)))
        position = self.reader.at(extras[0].id, Index()) if anchor.op.causal else None

        loads = (
            self.reader.at(q.id, _flat(batch, query, head, depth)),
            self.reader.at(k.id, cached_row * depth.extent + Index.of(depth)),
            self.reader.at(v.id, cached_row * width.extent + Index.of(width)),
            scores.at(scoring.outputs[0], _flat(batch, head, query, key)),
            position if isinstance(position, Number | StepPosition) else None,
        )
        self._own(anchor, 0, batch, query, head, width)
        stores = self._stores(self.outputs, batch, query, head, width)
        return AttentionStage(batch, head, query, key, depth, width, *loads, stores)

    def _own(self, anchor: Node, number: int, *coordinates: Variable) -> None:
        """From now on the anchor can be read, but only at the element that the thread holds."""
        owned = _flat(*coordinates)

        def result(index: Index) -> Expression:
            if index != owned:
                raise FormingError(f"it reads parts of {anchor.op.label} that others compute")
            return Result(anchor.dtype, number)

        self.given[anchor.id] = result

    def _written(self, output: Node) -> Node:
        return self.graph[output.inputs[1]] if isinstance(output.op, RowWrite) else output

    def _stores(self, outputs: list[tuple[Node, int]], *domain: Variable) -> tuple[Store, ...]:
        index, stores = _flat(*domain), []
        for output, slot in outputs:
            values, address = self._written(output), index
            if values.type.size != math.prod(variable.extent for variable in domain):
                raise FormingError("it would store tensors of different sizes")
            if isinstance(output.op, RowWrite):
                steps, starts = strides(output.shape), output.shape[1] - values.shape[1] + 1
                start = self.reader.start(output.inputs[2], starts)
                address = index.restride(values.shape, steps) + start * steps[1]
            stores.append(Store(slot, address, self.reader.at(values.id, index)))
        return tuple(stores)


_FORMERS: dict[type[Op], Callable[[_Branch], Stage]] = {
    Reduce: _Branch._row,
    MatMul: _Branch._matmul,
    ExpertMatMul: _Branch._experts,
    Attention: _Branch._attention,
    TopK: _Branch._top_k,
    DeltaScan: _Branch._scan,
}
