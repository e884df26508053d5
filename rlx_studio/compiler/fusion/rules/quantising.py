"""With int8 activations: the kernel that makes a tensor also quantises it."""

from collections.abc import Callable

from rlx_studio.compiler.fusion.queries import projection, read_once, rearranged, source
from rlx_studio.compiler.fusion.rule import Match, Move, Rule, rule, together
from rlx_studio.compiler.fusion.rules.activation import gated
from rlx_studio.compiler.fusion.rules.norm import gated_heads, is_residual
from rlx_studio.ir.builder import Value
from rlx_studio.ir.composites import Attention, RmsNorm
from rlx_studio.ir.fused import MergeSplits
from rlx_studio.ir.graph import Graph, Node
from rlx_studio.ir.int8 import Quantise
from rlx_studio.ir.primitives import Concat, Pointwise

Test = Callable[[Graph, Node], object]


def _norm_of_a_sum(graph: Graph, norm: Node) -> bool:
    return isinstance(norm.op, RmsNorm) and is_residual(graph, source(graph, norm.inputs[0]))


_PRODUCERS: dict[str, Test] = {
    "add_norm_quant": _norm_of_a_sum,
    "norm_quant": lambda graph, x: isinstance(x.op, RmsNorm) and not _norm_of_a_sum(graph, x),
    "attn_output_quant": lambda _, x: isinstance(x.op, Attention | MergeSplits),
    "gdn_output_quant": gated_heads,
    "glu_act_mul_quant": gated,
    "gemv_quant": projection,
    "elementwise_quant": lambda _, x: isinstance(x.op, Pointwise) and len(x.inputs) == 2,
}


def _quantising_store(class_id: str, test: Test) -> Rule:
    def find(graph: Graph, quantise: Node) -> Match | None:
        producer = rearranged(graph, quantise.inputs[0])
        return together([producer, quantise]) if test(graph, producer) else None

    return Rule(class_id, Move.MERGE, (Quantise,), find, chains=True)


STORES = tuple(_quantising_store(class_id, test) for class_id, test in _PRODUCERS.items())


@rule("row_write_quant", Move.REWRITE, Quantise)
def row_write_quant(graph: Graph, quantise: Node) -> Match | None:
    """A table of rows from several producers is joined after quantising, not before."""
    table = graph[quantise.inputs[0]]
    of_rows = isinstance(table.op, Concat) and table.op.axis < len(table.shape) - 1
    return (
        together([table, quantise], into=_row_by_row)
        if of_rows and read_once(graph, table)
        else None
    )


def _row_by_row(quantise: Value) -> Value:
    (table,) = quantise.operands
    return table.builder.add(table.op, *(rows.apply(quantise.op) for rows in table.operands))
