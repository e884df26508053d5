"""The graph printer: a graph as text, with one line for each node."""

from dataclasses import fields

from rlx_studio.ir.graph import Graph, Node, Op, join_scope
from rlx_studio.ir.leaves import Input, Param, State
from rlx_studio.sanitise import plain

_ALREADY_SHOWN = {"function", "kind", "dtype", "shape", "activation"}


def attributes(op: Op) -> str:
    """Those of an op's attributes that its label and type do not already give."""
    if isinstance(op, Param):
        return op.weight.name
    if isinstance(op, Input | State):
        return op.name
    shown = []
    for field in fields(op):
        value = getattr(op, field.name)
        if isinstance(value, Op):
            shown.append(attributes(value))
        elif field.name not in _ALREADY_SHOWN and value != field.default:
            shown.append(f"{field.name}={value:{'g' if isinstance(value, float) else ''}}")
    return " ".join(shown)


def format_node(node: Node) -> str:
    operands = ", ".join(f"%{operand}" for operand in node.inputs)
    call = " ".join(part for part in (node.op.label, operands, attributes(node.op)) if part)
    place = join_scope(node.scope, node.name) if node.inputs else ""
    return plain(f"%{node.id} = {call} : {node.type}" + (f"  # {place}" if place else ""))


def format_graph(graph: Graph) -> str:
    outputs = zip(graph.output_names, graph.outputs, strict=True)
    returned = ", ".join(f"%{node} as {plain(name)}" for name, node in outputs)
    lines = [f"  {format_node(node)}" for node in graph.nodes]
    return "\n".join([f"graph {graph.name} {{", *lines, f"  return {returned}", "}"])
