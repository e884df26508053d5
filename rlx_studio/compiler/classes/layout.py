"""Layout classes: where values are read from and written to."""

import math
from functools import partial
from itertools import accumulate

from rlx_studio.compiler.classes.patterns import once, then
from rlx_studio.compiler.classes.sketches import decode, latent_layer
from rlx_studio.compiler.fusion.exemplar import Sketch
from rlx_studio.compiler.fusion.queries import also_read, is_output, only_reader
from rlx_studio.compiler.fusion.rule import Match, Move, Nodes, Rule, Values, covering, together
from rlx_studio.ir.builder import Value
from rlx_studio.ir.composites import Attention
from rlx_studio.ir.graph import Graph
from rlx_studio.ir.int8 import Dequantise
from rlx_studio.ir.leaves import Empty, Leaf
from rlx_studio.ir.pattern import ANY, REST, op, var
from rlx_studio.ir.primitives import Concat, Narrow, RowWrite, View
from rlx_studio.ir.types import DType, Type

_LAUNCH = ANY.where(
    lambda _, x: not isinstance(x.op, Leaf | View | RowWrite | Dequantise), "the result of a launch"
)

strided_read = Rule(
    "strided_read",
    Move.INLINE,
    op(Narrow).where(lambda graph, x: not is_output(graph, x), "no output"),
    lambda s: s.norm(s.tokens(3).narrow(-1, 16, 32)),
    priority=30,
)

strided_values = Rule(
    "strided_values",
    Move.INLINE,
    then(op(Narrow), op(Attention, ANY, ANY, var("root").reshaped(), ...)),
    partial(latent_layer, tokens=1),
    priority=20,
    site=covering("root"),
)


@Rule(
    "row_write",
    Move.MERGE,
    op(RowWrite, once(ANY), _LAUNCH.named("rows").rearranged(), ANY),
    decode,
    priority=460,
)
def row_write(graph: Graph, m: Nodes) -> Match:
    return together([m.rows, m.root], decline_reason=also_read(graph, m.rows, m.root))


def _written_in_place(m: Values) -> Value:
    concat, builder = m.root, m.root.builder
    assert isinstance(concat.op, Concat)
    axis = concat.op.axis
    outer, inner = math.prod(concat.shape[:axis]), math.prod(concat.shape[axis + 1 :])
    table = builder.add(Empty(Type((outer, concat.shape[axis], inner), concat.type.dtype)))
    starts = accumulate((part.shape[axis] for part in m.rest), initial=0)
    for part, start in zip(m.rest, starts, strict=False):
        span = part.reshape(outer, -1, inner)
        table = table.apply(RowWrite(), span, builder.constant(start, DType.I32))
    return table.reshape(*concat.shape)


def _joined(s: Sketch) -> Value:
    x = s.tokens(3)
    return s.module.concat([s.linear(x, "content", 24), s.norm(x)], axis=-1)


_FRESH = once(_LAUNCH).named("part").rearranged()


@Rule("join_in_place", Move.REWRITE, op(Concat, REST), _joined, priority=220)
def join_in_place(graph: Graph, m: Nodes) -> Match | None:
    """Each part becomes a row write, which `RowWrite` then moves into the part's own epilogue."""
    parts = {fresh.part.id for x in m.rest if (fresh := _FRESH.match(graph, x))}
    reader = only_reader(graph, m.root)
    if len(parts) < len(m.rest) or m.root.part_of or (reader and isinstance(reader.op, RowWrite)):
        return None
    return together(m.ops, into=_written_in_place)._replace(needs=("row_write",))
