"""Near misses: where most of an attention or a norm is there, and no class recognises it.

A loose outline says that the maths is there, so that its absence is never reported. The exact
spelling then says at which node the graph departs from it.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from rlx_studio.compiler.cache import GRAPH_CACHE_SIZE
from rlx_studio.compiler.fusion.decision import Decision, Status
from rlx_studio.compiler.fusion.rule import Rule
from rlx_studio.compiler.fusion.sites import find_sites
from rlx_studio.compiler.passes.canonical.attention import MAX_SCORE_STEPS, SCORE_STEP, WEIGHTS
from rlx_studio.ir.graph import Graph, Node
from rlx_studio.ir.leaves import Constant, Param
from rlx_studio.ir.pattern import Miss, call, op, var
from rlx_studio.ir.primitives import Concat, MatMul, Pointwise, Reduce, View

_MAX_PATH = 48

_X = var("x")
_SQUARES = op(Reduce("mean"), _X * _X)
_CENTRED = _X - op(Reduce("mean"), _X)
_NORMALISED = _X * call("rsqrt", _SQUARES + op(Constant))
_WEIGHT = op(Param).viewed()


class _NearMiss(NamedTuple):
    class_id: str
    anchor: Node
    members: list[Node]
    miss: Miss


@lru_cache(GRAPH_CACHE_SIZE)
def near_misses(lowered: Graph, recognisers: tuple[Rule, ...]) -> tuple[Decision, ...]:
    """No switch bears on them, so a toggle finds them remembered."""
    found = [
        x for node in lowered.nodes if (x := _attention(lowered, node) or _norm(lowered, node))
    ]
    sites = find_sites(lowered, recognisers) if found else ()
    known = {(x.rule.class_id, node) for x in sites for node in x.match.nodes}
    missed = (_decision(x) for x in found if (x.class_id, x.anchor.id) not in known)
    return tuple(_numbered(missed))


def _numbered(decisions: Iterable[Decision]) -> Iterator[Decision]:
    seen = Counter[tuple[str, str]]()
    for each in decisions:
        count = seen[each.class_id, each.site] = seen[each.class_id, each.site] + 1
        yield each if count == 1 else each._replace(role=f"{each.role}#{count}")


def _decision(found: _NearMiss) -> Decision:
    class_id, anchor, members, miss = found
    reason = f"stopped at {miss.node.title} {list(miss.node.shape)}: expected {miss.expected}"
    titles = tuple(node.title for node in sorted(members, key=lambda node: node.id))
    origin = tuple(sorted({hir for node in members for hir in node.origin}))
    return Decision(class_id, Status.MISSED, anchor.scope, anchor.role, reason, titles, origin)


def _attention(graph: Graph, softmax: Node) -> _NearMiss | None:
    """A softmax of the product of two activations, which goes on to weigh values."""

    def is_product(node: Node) -> bool:
        return isinstance(node.op, MatMul) and not any(
            _WEIGHT.match(graph, graph[x]) for x in node.inputs
        )

    if not (m := WEIGHTS.match(graph, softmax)):
        return None
    back = _path(graph, softmax, lambda x: (m.logits.id,) if x is softmax else x.inputs, is_product)
    on = _path(graph, softmax, lambda node: graph.readers[node.id], is_product)
    if not back or not on:
        return None
    class_id = "flash_decode" if softmax.shape[-2:-1] == (1,) else "flash_prefill"
    return _NearMiss(class_id, softmax, [*back, *on[1:]], next(_departures(graph, back, on)))


def _departures(graph: Graph, back: Sequence[Node], on: Sequence[Node]) -> Iterator[Miss]:
    """`back` leads from the softmax to the product of q and k, and `on` to the one with v."""
    for node, scores in pairwise(back[1:]):
        if not SCORE_STEP.match(graph, node, scores=scores):
            yield Miss(node, "a scaling, a soft cap, a bias or a mask of the scores", 0)
    for node in sorted(on[1:-1], key=lambda node: isinstance(node.op, View)):
        yield Miss(node, "the softmax to go straight to the matmul with the values", 0)
    if on[-1].inputs[0] != on[0].id:
        yield Miss(on[-1], "the softmax as its left operand", 0)
    if len(back) - 2 > MAX_SCORE_STEPS:
        yield Miss(back[1], f"at most {MAX_SCORE_STEPS} ops between q · k and the softmax", 0)
    yield Miss(back[1], "q · k, scaled, then capped, masked and biased in that order", 0)


def _norm(graph: Graph, mean: Node) -> _NearMiss | None:
    """The mean of a value's squares, by whose root something of that shape is then scaled."""
    if mean.op != Reduce("mean") or not (m := _SQUARES.match(graph, mean)):
        return None
    x = m.x
    on = _path(graph, mean, lambda node: graph.readers[node.id], lambda node: node.type == x.type)
    functions = [node.op.function for node in on if isinstance(node.op, Pointwise)]
    if {"sqrt", "rsqrt"}.isdisjoint(functions) or functions[-1] not in ("mul", "div"):
        return None
    root, is_centred = on[-1], _CENTRED.match(graph, x)
    readers = (graph[reader] for reader in graph.readers[root.id])
    gained = next((node for node in readers if node.op == Pointwise("mul")), None)
    if not _NORMALISED.match(graph, root):
        miss = _NORMALISED.near_miss(graph, root) or Miss(root, "x * rsqrt(mean(x * x) + eps)", 0)
    elif gained and is_centred:
        miss = Miss(gained, "a bias to be added to it", 0)
    else:
        miss = Miss(root, "a gain to multiply it", 0)
    return _NearMiss("layer_norm" if is_centred else "norm_weight", mean, on, miss)


def _path(
    graph: Graph, start: Node, steps: Callable[[Node], Iterable[int]], ends: Callable[[Node], bool]
) -> list[Node]:
    """The shortest way to a node that `ends` it, by ops that mix no elements. Empty if none."""
    paths, seen = [[start]], {start.id}
    for path in paths:
        for node in (graph[x] for x in steps(path[-1]) if x not in seen):
            if ends(node):
                return [*path, node]
            if isinstance(node.op, Pointwise | View | Concat) and len(path) < _MAX_PATH:
                paths.append([*path, node])
                seen.add(node.id)
    return []
