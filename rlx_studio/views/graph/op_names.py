"""What a picture calls an op, in the model's own terms: a convolution stays one after lowering."""

from rlx_studio.flow.decoder.moe import Experts
from rlx_studio.ir.fused import ExpertSum
from rlx_studio.ir.graph import Graph, Node
from rlx_studio.ir.primitives import ExpertMatMul, MatMul, Reduce
from rlx_studio.ir.spatial import Conv, Pool
from rlx_studio.ir.types import Dims


def op_name(graph: Graph, node: Node, hir: Graph) -> str:
    """The matmul or the reduction that a convolution or a pool lowers to is named after it."""
    shapes = [graph[operand].shape for operand in node.inputs]
    match node.op:
        case Conv(stride, _, dilation, groups):
            grouping = f" groups {groups}" if groups > 1 else ""
            return f"conv {_window(shapes[1][2:], stride, dilation)}{grouping}"
        case Pool(_, size, stride, _, dilation):
            return f"{node.op.label} {_window(size, stride, dilation)}"
        case Experts():
            return f"{shapes[1][-1]} of {shapes[3][0]} experts"
        case ExpertMatMul() | ExpertSum() | MatMul() | Reduce() if graph is not hir:
            for source in map(hir.__getitem__, node.origin):
                if isinstance(source.op, Conv | Pool):
                    return op_name(hir, source, hir)
                if isinstance(source.op, Experts) and not isinstance(node.op, Reduce):
                    return f"{node.op.label} ({op_name(hir, source, hir)})"
    return node.op.label


def _window(size: Dims, stride: Dims, dilation: Dims) -> str:
    steps = {"stride": stride, "dilation": dilation}
    unusual = (f"{name} {_each_axis(x)}" for name, x in steps.items() if set(x) - {1})
    return " ".join(("×".join(map(str, size)), *unusual))


def _each_axis(steps: Dims) -> str:
    return "×".join(map(str, steps if len(set(steps)) > 1 else steps[:1]))
