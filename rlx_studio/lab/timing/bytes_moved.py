"""Memory traffic: the bytes that a launch must move, estimated from its shapes."""

from functools import lru_cache

from rlx_studio.ir.arithmetic import RoundOperand
from rlx_studio.ir.composites import Attention
from rlx_studio.ir.graph import Graph, Node
from rlx_studio.ir.kernel import Kernel
from rlx_studio.ir.leaves import Input
from rlx_studio.ir.primitives import ExpertMatMul, Gather, Narrow, RowRead, RowWrite, View
from rlx_studio.ir.program import Launch
from rlx_studio.ir.windows import byte_ranges


def bytes_moved(launch: Launch, past: int) -> int:
    """Each binding once, counting only the part of a table or a cache that the step touches."""
    return _bytes_moved(launch.kernel, past)


@lru_cache(1024)
def _bytes_moved(kernel: Kernel, past: int) -> int:
    body = kernel.body
    loaded = {node.op.name: node for node in body.nodes if isinstance(node.op, Input)}
    shares = (
        _share(body, loaded[x.name], past) if x.name in loaded else 1 for x in kernel.bindings
    )
    parts = zip(kernel.bindings, shares, byte_ranges(kernel), strict=True)
    return round(sum(min(x.type.nbytes * share, len(touched)) for x, share, touched in parts))


def _share(body: Graph, node: Node, past: int) -> float:
    if node.id in body.outputs:
        return 1
    return min(1, sum(_share_for(body, node, body[x], past) for x in body.readers[node.id]))


def _share_for(body: Graph, node: Node, reader: Node, past: int) -> float:
    operand = reader.inputs.index(node.id)
    match reader.op:
        case Narrow():
            return reader.type.size / node.type.size * _share(body, reader, past)
        case Gather() | RowRead() if operand == 0:
            return reader.type.size / node.type.size
        case RowWrite() if operand == 0:
            return body[reader.inputs[1]].type.size / node.type.size
        case Attention(causal=True) if operand in (1, 2):
            return (past + reader.shape[1]) / node.shape[1]
        case ExpertMatMul() if operand == 1:
            return body[reader.inputs[2]].type.size / node.shape[0]
        case View() | RoundOperand():
            return _share(body, reader, past)
    return 1
