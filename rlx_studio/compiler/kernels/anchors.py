"""How each kind of anchor, with the nodes around it, becomes a stage."""

import math
from collections.abc import Callable, Mapping
from functools import partial

from rlx_studio.compiler.kernels.expressions import (
    ExpressionReader,
    FormingError,
    Given,
    broadcast_index,
)
from rlx_studio.ir.builder import trace
from rlx_studio.ir.composites import Attention
from rlx_studio.ir.fused import ExpertSort, ExpertSum, NormedMatMul, SkipPadding, SplitAttention
from rlx_studio.ir.graph import Graph, Node, Op
from rlx_studio.ir.index import Index, Lookup, Variable
from rlx_studio.ir.kernel import (
    AttentionStage,
    Call,
    Coordinate,
    Expression,
    MapStage,
    MatMulStage,
    Number,
    Reduction,
    Result,
    RowStage,
    ScanStage,
    SortStage,
    Stage,
    StepPosition,
    Store,
    TopKStage,
)
from rlx_studio.ir.primitives import (
    DeltaScan,
    ExpertMatMul,
    MatMul,
    Pointwise,
    Reduce,
    Reshape,
    RowWrite,
    TopK,
    Transpose,
)
from rlx_studio.ir.types import DType, Type, strides


def flat(*variables: Variable) -> Index:
    """The row-major index of an element with these coordinates."""
    index = Index()
    for variable in variables:
        index = index * variable.extent + Index.of(variable)
    return index


def _call(function: str, *arguments: Expression) -> Call:
    return Call(arguments[0].dtype, function, arguments)


class StageFormer:
    """One stage: these anchors, and these outputs, each with the slot that it is stored in.

    `given` says how the nodes that the stage does not compute are loaded. With `apart`, whoever
    owns one output of a matmul also owns the one that many columns on, and may mix the two.
    """

    def __init__(
        self,
        graph: Graph,
        given: Mapping[int, Given],
        anchors: list[Node],
        outputs: list[tuple[Node, int]],
        apart: int = 0,
    ) -> None:
        self.graph = graph
        self.apart = apart
        self.given = dict(given)
        self.anchors = anchors
        self.outputs = outputs
        self.reader = ExpressionReader(graph, self.given)
        self._traced: dict[int, Index | None] = {}

    def stage(self) -> Stage:
        kinds = {type(anchor.op): anchor.op.label for anchor in self.anchors}
        if len(kinds) > 1:
            raise FormingError(f"no template runs {' and '.join(kinds.values())} together")
        if kinds:
            return FORMERS[type(self.anchors[0].op)](self)
        element = Variable("element", self._written(self.outputs[0][0]).type.size)
        (last, _), needed = self.outputs[0], None
        if isinstance(last.op, SkipPadding) and len(self.outputs) == 1:
            used = self.graph[last.inputs[0]]
            needed = self.reader.at(used.id, broadcast_index(flat(element), last.shape, used.shape))
        return MapStage(element, self._stores(self.outputs, element), needed)

    def _row(self) -> RowStage:
        shape = self.graph[self.anchors[0].inputs[0]].shape
        row, column = Variable("row", math.prod(shape[:-1])), Variable("column", shape[-1])
        reductions = []
        for number, anchor in enumerate(self.anchors):
            assert isinstance(anchor.op, Reduce)
            rows = self.graph[anchor.inputs[0]]
            if (anchor.type.size, rows.shape[-1]) != (row.extent, column.extent):
                raise FormingError("its reductions run over different rows")
            term = self.reader.at(rows.id, flat(row, column))
            reductions.append(Reduction(anchor.op.kind, term))
            self._own(anchor, Result(anchor.dtype, number), row)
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
        left, right = (self.graph[operand].shape for operand in first.inputs[:2])
        *batches, rows, columns = first.shape
        one_matrix = math.prod(right[:-2]) == 1
        batch = Variable("batch", 1 if one_matrix else math.prod(batches))
        m = Variable("m", math.prod(batches) * rows // batch.extent)
        n, k = Variable("n", columns // (2 if self.apart else 1)), Variable("k", left[-1])
        left_index = broadcast_index(flat(batch, m, k), (*batches, *left[-2:]), left)
        activation = self.reader.at(first.inputs[0], left_index)
        owned, rights = self._columns(n), list[Expression]()
        elements = [flat(batch, m) * columns + column for column in owned]
        squares = Result(DType.F32, len(self.anchors) * len(owned))
        for anchor in self.anchors:
            products = list[Expression]()
            for column in owned:
                index = (flat(batch) * columns + column) * k.extent + flat(k)
                index = broadcast_index(index, (*batches, *right[-2:]), right)
                products.append(Result(DType.F32, len(rights)))
                rights.append(self.reader.at(anchor.inputs[1], index))
                if isinstance(anchor.op, NormedMatMul):
                    rights[-1] = _call("mul", rights[-1], self.reader.at(anchor.inputs[2], flat(k)))
                    mean = _call("div", squares, Number(DType.F32, k.extent))
                    scale = _call("rsqrt", _call("add", mean, Number(DType.F32, anchor.op.eps)))
                    products[-1] = _call("mul", products[-1], scale)
            self._own_each(anchor, dict(zip(elements, products, strict=True)))
        stores = [x for at in elements for x in self._stores_at(self.outputs, at, first.type.size)]
        normed = isinstance(first.op, NormedMatMul)
        return MatMulStage(batch, m, n, k, activation, tuple(rights), tuple(stores), squares=normed)

    def _columns(self, n: Variable) -> list[Index]:
        """The columns of a matmul's result that `n` stands for."""
        if not self.apart:
            return [flat(n)]
        block, within = flat(n).divmod(self.apart)
        first = block * 2 * self.apart + within
        return [first, first + self.apart]

    def _experts(self) -> MatMulStage:
        """A matmul for each id, whose weights are looked up: of one row, or of a whole tile."""
        first = self.anchors[0]
        x, weights, ids = (self.graph[operand] for operand in first.inputs)
        if len({(a.inputs[::2], self.graph[a.inputs[1]].type) for a in self.anchors}) > 1:
            raise FormingError("its matmuls do not share an activation, experts and a shape")
        experts, columns, depth = weights.shape
        extents = ids.type.size, first.shape[1] // ids.shape[1], columns, depth
        batch, m, n, k = map(Variable, ("batch", "m", "n", "k"), extents)
        rows = broadcast_index(flat(batch, m, k), (*first.shape[:2], depth), x.shape)
        activation = self.reader.at(x.id, rows)
        expert = Index.of(Lookup(self.reader.at(ids.id, flat(batch)), experts))
        address = expert * (columns * depth) + flat(n, k)
        rights = tuple(self.reader.at(anchor.inputs[1], address) for anchor in self.anchors)
        for number, anchor in enumerate(self.anchors):
            self._own(anchor, Result(DType.F32, number), batch, m, n)
        stores = self._stores(self.outputs, batch, m, n)
        return MatMulStage(batch, m, n, k, activation, rights, stores)

    def _expert_sum(self) -> MatMulStage:
        anchor = self._only_anchor()
        x, matrices, ids, weights = anchor.inputs
        (tokens, slots, depth), (experts, columns, _) = (
            self.graph[x].shape,
            self.graph[matrices].shape,
        )
        batch, m, n, k = map(
            Variable, ("batch", "m", "n", "k"), (tokens, 1, columns, slots * depth)
        )
        slot, along = flat(k).divmod(depth)
        pair = flat(batch) * slots + slot
        left = _call("mul", self.reader.at(x, flat(batch, k)), self.reader.at(weights, pair))
        expert = Index.of(Lookup(self.reader.at(ids, pair), experts))
        right = self.reader.at(matrices, (expert * columns + flat(n)) * depth + along)
        self._own(anchor, Result(DType.F32, 0), batch, n)
        return MatMulStage(batch, m, n, k, left, (right,), self._stores(self.outputs, batch, n))

    def _sort(self) -> SortStage:
        anchor = self._only_anchor()
        assert isinstance(anchor.op, ExpertSort)
        ids = self.graph[anchor.inputs[0]]
        pair, element = Variable("pair", ids.type.size), Variable("element", anchor.type.size)
        expert = self.reader.at(ids.id, flat(pair))
        self._own(anchor, Result(DType.I32, 0), element)
        stores = self._stores(self.outputs, element)
        return SortStage(pair, element, anchor.op.experts, anchor.op.tile, expert, stores)

    def _top_k(self) -> TopKStage:
        anchor = self._only_anchor()
        *rows, width = self.graph[anchor.inputs[0]].shape
        extents = math.prod(rows), width, anchor.shape[-1]
        row, column, rank = map(Variable, ("row", "column", "rank"), extents)
        value = self.reader.at(anchor.inputs[0], flat(row, column))
        self._own(anchor, Result(DType.I32, 0), row, rank)
        return TopKStage(row, column, rank, value, self._stores(self.outputs, row, rank))

    def _scan(self) -> ScanStage:
        anchor = self._only_anchor()
        names = "batch", "token", "head", "depth"
        batch, token, head, depth = map(Variable, names, self.graph[anchor.inputs[0]].shape)
        column, row = Variable("column", anchor.shape[3]), Variable("row", anchor.shape[1])
        keys, gates = flat(batch, token, head, depth), flat(batch, token, head)
        values, memory = flat(batch, token, head, column), flat(batch, depth, head, column)
        q, k, v, g, beta, start = map(
            self.reader.at, anchor.inputs, (keys, keys, values, gates, gates, memory)
        )
        self._own(anchor, Result(DType.F32, 0), batch, row, head, column)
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
        cached_row = flat(batch, key) * kv_heads + Index.of(head) // group

        products = Type((batch.extent, kv_heads, group, query.extent, key.extent))
        scoring = trace(anchor.op.score, [products, *(extra.type for extra in extras)])
        given: list[Given] = [lambda _: Result(DType.F32, 0)]
        given += [partial(self.reader.at, extra.id) for extra in extras]
        scores = ExpressionReader(scoring, dict(enumerate(given)))
        loads = (
            self.reader.at(q.id, flat(batch, query, head, depth)),
            self.reader.at(k.id, cached_row * depth.extent + Index.of(depth)),
            self.reader.at(v.id, cached_row * width.extent + Index.of(width)),
            scores.at(scoring.outputs[0], flat(batch, head, query, key)),
            self._reach(anchor.op, extras[0], query) if anchor.op.causal else None,
        )
        variables = batch, head, query, key, depth, width
        if not isinstance(anchor.op, SplitAttention):
            self._own(anchor, Result(DType.F32, 0), batch, query, head, width)
            stores = self._stores(self.outputs, batch, query, head, width)
            return AttentionStage(*variables, *loads, stores, Variable("split", 1), ())
        (stored, slot), *others = self.outputs
        if others or stored is not anchor:
            raise FormingError("the spans of a split attention must be stored for their merge")
        split, result = Variable("split", anchor.op.splits), Result(DType.F32, 0)
        row = flat(batch, query, head, split) * (width.extent + 1)
        values, weight = (
            Store(slot, row + flat(width), result),
            Store(slot, row + width.extent, result),
        )
        return AttentionStage(*variables, *loads, (values,), split, (weight,))

    def _reach(
        self, attention: Attention, position: Node, query: Variable
    ) -> tuple[Expression, Expression] | None:
        """Only from a position that is the same for every thread, since it bounds their loop."""
        last = self.reader.at(position.id, Index())
        if not isinstance(last, Number | StepPosition):
            return None
        if not attention.lockstep:
            last = _call("add", last, Coordinate(DType.I32, flat(query)))
        if attention.window is None:
            return Number(DType.I32, 0), last
        return _call("sub", last, Number(DType.I32, attention.window)), last

    def _own(self, anchor: Node, value: Expression, *coordinates: Variable) -> None:
        self._own_each(anchor, {flat(*coordinates): value})

    def _own_each(self, anchor: Node, held: Mapping[Index, Expression]) -> None:
        """From now on the anchor can be read, but only at the elements that the thread holds."""

        def result(index: Index) -> Expression:
            if index not in held:
                raise FormingError(f"it reads parts of {anchor.op.label} that others compute")
            return held[index]

        self.given[anchor.id] = result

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

    def _written(self, output: Node) -> Node:
        return self.graph[output.inputs[1]] if isinstance(output.op, RowWrite) else output

    def _stores(self, outputs: list[tuple[Node, int]], *domain: Variable) -> tuple[Store, ...]:
        return self._stores_at(outputs, flat(*domain), math.prod(x.extent for x in domain))

    def _stores_at(
        self, outputs: list[tuple[Node, int]], owned: Index, size: int
    ) -> tuple[Store, ...]:
        stores, self._traced = [], {}
        for output, slot in outputs:
            values = self._written(output)
            address = index = self._held(values, owned) or owned
            if values.type.size != size:
                raise FormingError("it would store tensors of different sizes")
            if isinstance(output.op, RowWrite):
                steps, starts = strides(output.shape), output.shape[1] - values.shape[1] + 1
                start = self.reader.start(output.inputs[2], starts)
                address = index.restride(values.shape, steps) + start * steps[1]
            stores.append(Store(slot, address, self.reader.at(values.id, index)))
        return tuple(stores)


FORMERS: dict[type[Op], Callable[[StageFormer], Stage]] = {
    Reduce: StageFormer._row,
    MatMul: StageFormer._matmul,
    NormedMatMul: StageFormer._matmul,
    ExpertMatMul: StageFormer._experts,
    ExpertSum: StageFormer._expert_sum,
    ExpertSort: StageFormer._sort,
    SplitAttention: StageFormer._attention,
    Attention: StageFormer._attention,
    TopK: StageFormer._top_k,
    DeltaScan: StageFormer._scan,
}
