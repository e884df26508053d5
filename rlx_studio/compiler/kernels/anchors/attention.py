"""Attention stages, over all the keys or split into spans of them."""

from functools import partial

from rlx_studio.compiler.kernels.anchors.builder import StageBuilder, call, flat
from rlx_studio.compiler.kernels.expressions import ExpressionReader, FormingError, Given
from rlx_studio.ir.arithmetic import RoundedAttention
from rlx_studio.ir.builder import trace
from rlx_studio.ir.composites import Attention
from rlx_studio.ir.fused import SplitAttention
from rlx_studio.ir.graph import Node
from rlx_studio.ir.index import Index, Variable
from rlx_studio.ir.kernel import (
    AttentionStage,
    Coordinate,
    Expression,
    Number,
    Result,
    StepPosition,
    Store,
)
from rlx_studio.ir.types import DType, Type


def form_attention(builder: StageBuilder) -> AttentionStage:
    anchor = builder.only_anchor()
    assert isinstance(anchor.op, Attention)
    q, k, v, *extras = (builder.graph[operand] for operand in anchor.inputs)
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
    given += [partial(builder.reader.at, extra.id) for extra in extras]
    scores = ExpressionReader(scoring, dict(enumerate(given)))
    loads = (
        builder.reader.at(q.id, flat(batch, query, head, depth)),
        builder.reader.at(k.id, cached_row * depth.extent + Index.of(depth)),
        builder.reader.at(v.id, cached_row * width.extent + Index.of(width)),
        scores.at(scoring.outputs[0], flat(batch, head, query, key)),
        _key_range(builder, anchor.op, extras[0], query) if anchor.op.causal else None,
    )
    variables = batch, head, query, key, depth, width
    if not isinstance(anchor.op, SplitAttention):
        builder.own(anchor, Result(DType.F32, 0), batch, query, head, width)
        stores = builder.stores(builder.outputs, batch, query, head, width)
        in_f16 = isinstance(anchor.op, RoundedAttention)
        return AttentionStage(*variables, *loads, stores, Variable("split", 1), (), in_f16)
    (stored, slot), *others = builder.outputs
    if others or stored is not anchor:
        raise FormingError("the spans of a split attention must be stored for their merge")
    split, result = Variable("split", anchor.op.splits), Result(DType.F32, 0)
    row = flat(batch, query, head, split) * (width.extent + 1)
    values, weight = (
        Store(slot, row + flat(width), result),
        Store(slot, row + width.extent, result),
    )
    return AttentionStage(*variables, *loads, (values,), split, (weight,))


def _key_range(
    builder: StageBuilder, attention: Attention, position: Node, query: Variable
) -> tuple[Expression, Expression] | None:
    """Only from a position that is the same for every thread, since it bounds their loop."""
    last = builder.reader.at(position.id, Index())
    if not isinstance(last, Number | StepPosition):
        return None
    if not attention.lockstep:
        last = call("add", last, Coordinate(DType.I32, flat(query)))
    if attention.window is None:
        return Number(DType.I32, 0), last
    return call("sub", last, Number(DType.I32, attention.window)), last
