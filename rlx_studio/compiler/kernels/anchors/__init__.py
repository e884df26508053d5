"""Stage forming: each kind of anchor, with its prologue and epilogue, becomes a stage."""

from collections.abc import Callable

from rlx_studio.compiler.kernels.anchors.attention import form_attention
from rlx_studio.compiler.kernels.anchors.builder import StageBuilder, flat
from rlx_studio.compiler.kernels.anchors.matmul import form_expert_sum, form_experts, form_matmul
from rlx_studio.compiler.kernels.anchors.rows import form_row, form_scan, form_sort, form_top_k
from rlx_studio.compiler.kernels.expressions import FormingError, broadcast_index
from rlx_studio.ir.arithmetic import RoundedAttention
from rlx_studio.ir.composites import Attention
from rlx_studio.ir.fused import ExpertSort, ExpertSum, NormedMatMul, SkipPadding, SplitAttention
from rlx_studio.ir.graph import Op
from rlx_studio.ir.index import Variable
from rlx_studio.ir.kernel import MapStage, Stage
from rlx_studio.ir.primitives import DeltaScan, ExpertMatMul, MatMul, Reduce, TopK

FORMERS: dict[type[Op], Callable[[StageBuilder], Stage]] = {
    Reduce: form_row,
    MatMul: form_matmul,
    NormedMatMul: form_matmul,
    ExpertMatMul: form_experts,
    ExpertSum: form_expert_sum,
    ExpertSort: form_sort,
    SplitAttention: form_attention,
    Attention: form_attention,
    RoundedAttention: form_attention,
    TopK: form_top_k,
    DeltaScan: form_scan,
}


def form_stage(builder: StageBuilder) -> Stage:
    kinds = {type(anchor.op): anchor.op.label for anchor in builder.anchors}
    if len(kinds) > 1:
        raise FormingError(f"no template runs {' and '.join(kinds.values())} together")
    if kinds:
        return FORMERS[type(builder.anchors[0].op)](builder)
    element = Variable("element", builder.written(builder.outputs[0][0]).type.size)
    (last, _), needed = builder.outputs[0], None
    if isinstance(last.op, SkipPadding) and len(builder.outputs) == 1:
        used = builder.graph[last.inputs[0]]
        needed = builder.reader.at(used.id, broadcast_index(flat(element), last.shape, used.shape))
    return MapStage(element, builder.stores(builder.outputs, element), needed)
