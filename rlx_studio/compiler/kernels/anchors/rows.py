"""Stages that work along rows: reductions, top-k, the delta scan and the experts' sort."""

import math

from rlx_studio.compiler.kernels.anchors.builder import StageBuilder, flat
from rlx_studio.compiler.kernels.expressions import FormingError
from rlx_studio.ir.fused import ExpertSort
from rlx_studio.ir.index import Variable
from rlx_studio.ir.kernel import Reduction, Result, RowStage, ScanStage, SortStage, TopKStage
from rlx_studio.ir.primitives import Reduce
from rlx_studio.ir.types import DType


def form_row(builder: StageBuilder) -> RowStage:
    shape = builder.graph[builder.anchors[0].inputs[0]].shape
    row, column = Variable("row", math.prod(shape[:-1])), Variable("column", shape[-1])
    reductions = []
    for number, anchor in enumerate(builder.anchors):
        assert isinstance(anchor.op, Reduce)
        rows = builder.graph[anchor.inputs[0]]
        if (anchor.type.size, rows.shape[-1]) != (row.extent, column.extent):
            raise FormingError("its reductions run over different rows")
        term = builder.reader.at(rows.id, flat(row, column))
        reductions.append(Reduction(anchor.op.kind, term))
        builder.own(anchor, Result(anchor.dtype, number), row)
    once = [x for x in builder.outputs if builder.written(x[0]).type.size == row.extent]
    each = builder.stores([x for x in builder.outputs if x not in once], row, column)
    return RowStage(row, column, tuple(reductions), each, builder.stores(once, row))


def form_top_k(builder: StageBuilder) -> TopKStage:
    anchor = builder.only_anchor()
    *rows, width = builder.graph[anchor.inputs[0]].shape
    extents = math.prod(rows), width, anchor.shape[-1]
    row, column, rank = map(Variable, ("row", "column", "rank"), extents)
    value = builder.reader.at(anchor.inputs[0], flat(row, column))
    builder.own(anchor, Result(DType.I32, 0), row, rank)
    return TopKStage(row, column, rank, value, builder.stores(builder.outputs, row, rank))


def form_scan(builder: StageBuilder) -> ScanStage:
    anchor = builder.only_anchor()
    names = "batch", "token", "head", "depth"
    batch, token, head, depth = map(Variable, names, builder.graph[anchor.inputs[0]].shape)
    column, row = Variable("column", anchor.shape[3]), Variable("row", anchor.shape[1])
    keys, gates = flat(batch, token, head, depth), flat(batch, token, head)
    values, memory = flat(batch, token, head, column), flat(batch, depth, head, column)
    q, k, v, g, beta, start = map(
        builder.reader.at, anchor.inputs, (keys, keys, values, gates, gates, memory)
    )
    builder.own(anchor, Result(DType.F32, 0), batch, row, head, column)
    stores = builder.stores(builder.outputs, batch, row, head, column)
    return ScanStage(batch, token, head, depth, column, row, q, k, v, g, beta, start, stores)


def form_sort(builder: StageBuilder) -> SortStage:
    anchor = builder.only_anchor()
    assert isinstance(anchor.op, ExpertSort)
    ids = builder.graph[anchor.inputs[0]]
    pair, element = Variable("pair", ids.type.size), Variable("element", anchor.type.size)
    expert = builder.reader.at(ids.id, flat(pair))
    builder.own(anchor, Result(DType.I32, 0), element)
    stores = builder.stores(builder.outputs, element)
    return SortStage(pair, element, anchor.op.experts, anchor.op.tile, expert, stores)
