"""The gated delta net: short convolutions, unit-length keys, two gates, and the delta rule."""

from rlx_studio.compiler.fusion.queries import (
    applies,
    before_constant,
    only_reader,
    read_once,
    readers,
    rows,
    source,
    upstream,
    viewed,
)
from rlx_studio.compiler.fusion.rule import Match, Move, rule, together
from rlx_studio.compiler.fusion.rules.norm import gated_heads
from rlx_studio.compiler.passes.simplify import is_constant
from rlx_studio.ir.builder import Value
from rlx_studio.ir.fused import DeltaGates
from rlx_studio.ir.graph import Graph, Node
from rlx_studio.ir.primitives import (
    Concat,
    DeltaScan,
    DepthwiseConv1d,
    MatMul,
    Pointwise,
    Reduce,
    View,
)


def _token_by_token(scan: Value) -> Value:
    *sequences, start = scan.operands
    (batch, tokens, heads, width), memory = sequences[2].shape, start.transpose(0, 2, 3, 1)
    given = []
    for token in range(tokens):
        q, k, v, g, beta = (x.narrow(1, token, 1).reshape(batch, heads, 1, -1) for x in sequences)
        memory = memory * g.map("exp")
        surprise = v.reshape(batch, heads, width, 1) - (memory * k).reduce("sum")
        memory = memory + surprise * beta * k
        given.append((memory * q).reduce("sum").reshape(batch, 1, heads, width))
    return scan.builder.concat([*given, memory.transpose(0, 3, 1, 2)], axis=1)


@rule("gdn_step", Move.REWRITE, DeltaScan, otherwise=_token_by_token)
def gdn_step(graph: Graph, scan: Node) -> Match | None:
    return together([scan])


@rule("gdn_gating", Move.REWRITE, DeltaScan)
def gdn_gating(graph: Graph, scan: Node) -> Match | None:
    """`g = softplus(a + bias) * rate` and `beta = sigmoid(b)`, with the operands in that order."""
    decay, beta = (graph[operand] for operand in scan.inputs[3:5])
    nodes = [decay]
    for function in ("mul", "softplus", "add"):
        node = nodes[-1]
        constants = all(is_constant(graph, operand) for operand in node.inputs[1:])
        if not (applies(node, function) and constants and read_once(graph, node)):
            return None
        nodes.append(graph[node.inputs[0]])
    gated = applies(beta, "sigmoid") and nodes[-1].shape == beta.shape
    return together([*nodes[:-1], beta, scan], into=_with_joined_gates) if gated else None


def _with_joined_gates(scan: Value) -> Value:
    q, k, v, decay, beta, memory = scan.operands
    step, rate = decay.operands
    a, bias = step.operands[0].operands
    both = a.apply(DeltaGates(), beta.operands[0], bias, rate, name="gates")
    decay, beta = (both.narrow(-1, place, 1).reshape(*beta.shape) for place in range(2))
    return q.apply(scan.op, k, v, decay, beta, memory)


def _activated(graph: Graph, conv: Node) -> list[Node]:
    """The convolution, any bias, and the SiLU."""
    nodes = [conv]
    if (bias := only_reader(graph, conv)) and before_constant(graph, bias, "add"):
        nodes.append(bias)
    silu = only_reader(graph, nodes[-1])
    return [*nodes, silu] if silu and applies(silu, "silu") else []


@rule("conv_bias_silu", Move.MERGE, DepthwiseConv1d)
def conv_bias_silu(graph: Graph, conv: Node) -> Match | None:
    return together(nodes) if (nodes := _activated(graph, conv)) else None


@rule("conv_silu_l2norm", Move.MERGE, DepthwiseConv1d)
def conv_silu_l2norm(graph: Graph, conv: Node) -> Match | None:
    """`x * rsqrt(sum(x²) + eps)`, where nothing else reads x."""
    nodes = _activated(graph, conv)
    if not nodes or len(uses := readers(graph, nodes[-1])) != 2:
        return None
    norm = [min(uses, key=lambda node: node.id)]
    while len(norm) < 5 and (following := only_reader(graph, norm[-1])):
        norm.append(following)
    spelled = [node.op.label for node in norm] == ["mul", "row_sum", "add", "rsqrt", "mul"]
    return together(nodes + norm) if spelled and norm[-1] in uses else None


def _convolved(graph: Graph, scan: Node) -> list[Node]:
    """All from the convolutions to the scan's q, k and v. Empty unless there are three."""
    ends = (viewed(graph, operand) for operand in scan.inputs[:3])
    pointwise = upstream(graph, ends, lambda node: isinstance(node.op, Pointwise | Reduce | View))
    convs = {
        x
        for node in pointwise
        for x in map(graph.__getitem__, node.inputs)
        if isinstance(x.op, DepthwiseConv1d)
    }
    return [*pointwise, *convs] if len(convs) == 3 else []


def _gates(graph: Graph, scan: Node) -> list[Node]:
    gates = viewed(graph, scan.inputs[3])
    return [gates] if isinstance(gates.op, DeltaGates) else []


def _projections(graph: Graph, nodes: list[Node]) -> list[Node]:
    """The one-row matmuls that these nodes read."""
    above = (viewed(graph, operand) for node in nodes for operand in node.inputs)
    return [node for node in above if isinstance(node.op, MatMul) and rows(node) == 1]


@rule("conv_parts", Move.MERGE, DeltaScan)
def conv_parts(graph: Graph, scan: Node) -> Match | None:
    convs = [node for node in _convolved(graph, scan) if isinstance(node.op, DepthwiseConv1d)]
    return together(convs) if convs else None


@rule("gdn_post_conv_prep", Move.MERGE, DeltaScan)
def gdn_post_conv_prep(graph: Graph, scan: Node) -> Match | None:
    convolved, gates = _convolved(graph, scan), _gates(graph, scan)
    chunk = graph[scan.inputs[0]].shape[1] > 1
    return together(convolved + gates) if convolved and gates and chunk else None


@rule("gdn_gate_projections", Move.MERGE, DeltaGates, chains=True)
def gdn_gate_projections(graph: Graph, gates: Node) -> Match | None:
    both = _projections(graph, [gates])
    return together([*both, gates]) if len(both) == 2 else None


@rule("gdn_input_epilogue", Move.MERGE, DeltaScan, chains=True)
def gdn_input_epilogue(graph: Graph, scan: Node) -> Match | None:
    convolved, gates = _convolved(graph, scan), _gates(graph, scan)
    read = (
        viewed(graph, node.inputs[0]) for node in convolved if isinstance(node.op, DepthwiseConv1d)
    )
    windows = [node for node in read if isinstance(node.op, Concat)]
    inputs, gate_inputs = _projections(graph, windows), _projections(graph, gates)
    nodes = inputs + gate_inputs + windows + convolved + gates
    return together(nodes) if inputs and gate_inputs else None


@rule("gdn_decode_whole", Move.MERGE, Pointwise, chains=True)
def gdn_decode_whole(graph: Graph, product: Node) -> Match | None:
    if not (factors := gated_heads(graph, product)):
        return None
    scaled = source(graph, factors[1].inputs[0])
    scan = viewed(graph, scaled.inputs[0]) if applies(scaled, "mul") else scaled
    if not isinstance(scan.op, DeltaScan) or graph[scan.inputs[0]].shape[1] > 1:
        return None
    convolved, gates = _convolved(graph, scan), _gates(graph, scan)
    nodes = [*convolved, *gates, scan, scaled, *factors, product]
    return together(nodes) if convolved and gates else None
