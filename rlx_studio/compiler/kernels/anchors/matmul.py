"""Matmul stages: plain and normed matmuls, and those whose weights an expert's id looks up."""

import math

from rlx_studio.compiler.kernels.anchors.builder import StageBuilder, call, flat
from rlx_studio.compiler.kernels.expressions import FormingError, broadcast_index
from rlx_studio.ir.fused import NormedMatMul
from rlx_studio.ir.index import Index, Lookup, Variable
from rlx_studio.ir.kernel import Expression, MatMulStage, Number, Result
from rlx_studio.ir.types import DType


def form_matmul(builder: StageBuilder) -> MatMulStage:
    first = builder.anchors[0]
    if (
        len(
            {(anchor.inputs[0], builder.graph[anchor.inputs[1]].type) for anchor in builder.anchors}
        )
        > 1
    ):
        raise FormingError("its matmuls do not share an activation and a shape")
    left, right = (builder.graph[operand].shape for operand in first.inputs[:2])
    *batches, rows, columns = first.shape
    one_matrix = math.prod(right[:-2]) == 1
    batch = Variable("batch", 1 if one_matrix else math.prod(batches))
    m = Variable("m", math.prod(batches) * rows // batch.extent)
    n, k = Variable("n", columns // (2 if builder.pair_stride else 1)), Variable("k", left[-1])
    left_index = broadcast_index(flat(batch, m, k), (*batches, *left[-2:]), left)
    activation = builder.reader.at(first.inputs[0], left_index)
    owned, rights = _columns(builder, n), list[Expression]()
    elements = [flat(batch, m) * columns + column for column in owned]
    squares = Result(DType.F32, len(builder.anchors) * len(owned))
    for anchor in builder.anchors:
        products = list[Expression]()
        for column in owned:
            index = (flat(batch) * columns + column) * k.extent + flat(k)
            index = broadcast_index(index, (*batches, *right[-2:]), right)
            products.append(Result(DType.F32, len(rights)))
            rights.append(builder.reader.at(anchor.inputs[1], index))
            for gain in anchor.inputs[2:]:
                rights[-1] = call("mul", rights[-1], builder.reader.at(gain, flat(k)))
            if isinstance(anchor.op, NormedMatMul):
                mean = call("div", squares, Number(DType.F32, k.extent))
                scale = call("rsqrt", call("add", mean, Number(DType.F32, anchor.op.eps)))
                products[-1] = call("mul", products[-1], scale)
        builder.own_each(anchor, dict(zip(elements, products, strict=True)))
    stores = [x for at in elements for x in builder.stores_at(builder.outputs, at, first.type.size)]
    normed = isinstance(first.op, NormedMatMul)
    return MatMulStage(batch, m, n, k, activation, tuple(rights), tuple(stores), squares=normed)


def _columns(builder: StageBuilder, n: Variable) -> list[Index]:
    """The columns of a matmul's result that `n` stands for."""
    if not builder.pair_stride:
        return [flat(n)]
    block, within = flat(n).divmod(builder.pair_stride)
    first = block * 2 * builder.pair_stride + within
    return [first, first + builder.pair_stride]


def form_experts(builder: StageBuilder) -> MatMulStage:
    """A matmul for each id, whose weights are looked up: of one row, or of a whole tile."""
    first = builder.anchors[0]
    x, weights, ids = (builder.graph[operand] for operand in first.inputs)
    if len({(a.inputs[::2], builder.graph[a.inputs[1]].type) for a in builder.anchors}) > 1:
        raise FormingError("its matmuls do not share an activation, experts and a shape")
    experts, columns, depth = weights.shape
    extents = ids.type.size, first.shape[1] // ids.shape[1], columns, depth
    batch, m, n, k = map(Variable, ("batch", "m", "n", "k"), extents)
    rows = broadcast_index(flat(batch, m, k), (*first.shape[:2], depth), x.shape)
    activation = builder.reader.at(x.id, rows)
    expert = Index.of(Lookup(builder.reader.at(ids.id, flat(batch)), experts))
    address = expert * (columns * depth) + flat(n, k)
    rights = tuple(builder.reader.at(anchor.inputs[1], address) for anchor in builder.anchors)
    for number, anchor in enumerate(builder.anchors):
        builder.own(anchor, Result(DType.F32, number), batch, m, n)
    stores = builder.stores(builder.outputs, batch, m, n)
    return MatMulStage(batch, m, n, k, activation, rights, stores)


def form_expert_sum(builder: StageBuilder) -> MatMulStage:
    anchor = builder.only_anchor()
    x, matrices, ids, weights = anchor.inputs
    (tokens, slots, depth), (experts, columns, _) = (
        builder.graph[x].shape,
        builder.graph[matrices].shape,
    )
    batch, m, n, k = map(Variable, ("batch", "m", "n", "k"), (tokens, 1, columns, slots * depth))
    slot, along = flat(k).divmod(depth)
    pair = flat(batch) * slots + slot
    left = call("mul", builder.reader.at(x, flat(batch, k)), builder.reader.at(weights, pair))
    expert = Index.of(Lookup(builder.reader.at(ids, pair), experts))
    right = builder.reader.at(matrices, (expert * columns + flat(n)) * depth + along)
    builder.own(anchor, Result(DType.F32, 0), batch, n)
    return MatMulStage(batch, m, n, k, left, (right,), builder.stores(builder.outputs, batch, n))
