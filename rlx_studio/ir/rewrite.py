"""Making one graph from another, node by node, with scopes and origins kept."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence

from rlx_studio.ir.builder import Builder, Value
from rlx_studio.ir.composites import Composite, Defined, definition
from rlx_studio.ir.graph import Graph, Node, Op, join_scope

_DROPPED = -1


class Rewriter:
    """The new graph so far. Every node given to it has operands that are ids in the new graph."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []

    def keep(self, node: Node) -> int:
        assert _DROPPED not in node.inputs, f"{node.title} reads a node that was dropped"
        new = len(self.nodes)
        self.nodes.append(node if node.id == new else node.renumbered(new, node.inputs))
        return new

    def splice(self, fragment: Graph, operands: Sequence[int], place: Callable[[Node], int]) -> int:
        """Pass `place` each node of a fragment whose first nodes stand for `operands`."""
        ids = list(operands)
        for part in fragment.nodes[len(ids) :]:
            ids.append(place(part._replace(inputs=tuple(ids[x] for x in part.inputs))))
        return ids[fragment.outputs[0]]

    def expand(self, node: Node, place: Callable[[Node], int]) -> int:
        """Splice in a node's definition. A part with a name of its own goes one scope deeper."""
        assert isinstance(node.op, Defined)

        def placed(part: Node) -> int:
            scope = join_scope(node.scope, node.role) if part.name else node.scope
            return place(Node(*part[:4], scope, part.name or node.role, node.origin, node.classes))

        operands = tuple(self.nodes[x].type for x in node.inputs)
        return self.splice(definition(node.op, operands), node.inputs, placed)


def rewrite(graph: Graph, visit: Callable[[Rewriter, Node, Sequence[int]], int | None]) -> Graph:
    """Rebuild a graph. `visit` returns each node's new id, or None to drop it.

    It is given the node, with its old id and its new operands, and the new ids of earlier nodes.
    """
    new, ids = Rewriter(), list[int]()
    for node in graph.nodes:
        inputs = tuple(map(ids.__getitem__, node.inputs))
        placed = visit(
            new, node if inputs == node.inputs else node.renumbered(node.id, inputs), ids
        )
        ids.append(_DROPPED if placed is None else placed)
    outputs = tuple(ids[output] for output in graph.outputs)
    assert _DROPPED not in outputs, "an output was dropped"
    return Graph(graph.name, tuple(new.nodes), outputs, graph.output_names)


def lower(graph: Graph, whole: Callable[[Op], bool] = lambda _: False) -> Graph:
    """Expand every block, and every composite that `whole` does not keep."""

    def place(new: Rewriter, node: Node) -> int:
        kept = not isinstance(node.op, Defined) or (
            isinstance(node.op, Composite) and whole(node.op)
        )
        return new.keep(node) if kept else new.expand(node, lambda part: place(new, part))

    return rewrite(graph, lambda new, node, _: place(new, node))


def expand(graph: Graph, nodes: Container[int]) -> Graph:
    """Replace these nodes by their definitions, one level deep."""
    return rewrite(
        graph,
        lambda new, node, _: new.expand(node, new.keep) if node.id in nodes else new.keep(node),
    )


def live_nodes(graph: Graph, roots: Iterable[int]) -> set[int]:
    """The roots, the outputs, and every node that they depend on."""
    live = {*graph.outputs, *roots}
    for node in reversed(graph.nodes):
        if node.id in live:
            live.update(node.inputs)
    return live


def keep_only(graph: Graph, roots: Iterable[int]) -> Graph:
    """The graph without the nodes that neither the roots nor the outputs depend on."""
    live = live_nodes(graph, roots)
    if len(live) == len(graph.nodes):
        return graph
    number = {old: new for new, old in enumerate(sorted(live))}.__getitem__
    kept = (node for node in graph.nodes if node.id in live)
    nodes = tuple([x.renumbered(number(x.id), tuple(map(number, x.inputs))) for x in kept])
    return Graph(graph.name, nodes, tuple(map(number, graph.outputs)), graph.output_names)


def rewrite_values(
    graph: Graph,
    into: Callable[[Node, Value], Value | None],
    likeness: Mapping[int, Node] | None = None,
) -> Graph:
    """`into` sees each node after its operands, as a value of the new graph.

    What it builds takes the node's scope, name and origin, or those of its `likeness`. What is
    left unread by that is dropped; what was unread before is not.
    """
    builder, ids, changed = Builder(), list[int](), False
    for node in graph.nodes:
        copy = len(builder.nodes)
        builder.nodes.append(node.renumbered(copy, tuple(map(ids.__getitem__, node.inputs))))
        new = into(node, Value(builder, copy))
        ids.append(copy if new is None else new.id)
        if new is not None:
            assert new.type == node.type, f"a rewrite changed the type of {node.title}"
            like, changed = (likeness or {}).get(node.id, node), True
            added = builder.nodes[copy + 1 :]
            kept = {new.id, *(x for part in added for x in part.inputs)}
            origin = like.origin if likeness else _origin(builder.nodes, copy, kept)
            builder.nodes[copy + 1 :] = (
                Node(*part[:4], like.scope, part.name or like.name, origin, *like[7:])
                for part in added
            )
    if not changed:
        return graph
    outputs = tuple(ids[output] for output in graph.outputs)
    unread = (ids[node.id] for node in graph.nodes if not graph.readers[node.id])
    return keep_only(Graph(graph.name, tuple(builder.nodes), outputs, graph.output_names), unread)


def _origin(nodes: list[Node], replaced: int, kept: set[int]) -> tuple[int, ...]:
    """The HIR nodes of everything that a rewrite stands for."""
    waiting, seen = [replaced], {replaced}
    while waiting:
        further = {x for x in nodes[waiting.pop()].inputs if nodes[x].inputs} - kept - seen
        waiting += further
        seen |= further
    return tuple(sorted({hir for node in seen for hir in nodes[node].origin}))
