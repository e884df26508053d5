"""What a rule is. Rules only describe sites; the driver decides, and edits the graph."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from rlx_studio.ir.graph import Graph, Node, Op


class Move(Enum):
    """What firing does. The driver makes these moves in this order, each as one phase."""

    RECOGNISE = auto()
    """Replace a composite's primitives by the composite."""
    REWRITE = auto()
    """Replace nodes by others that give the same values."""
    INLINE = auto()
    """Evaluate a node inside each load that reads it."""
    MERGE = auto()
    """Run nodes in one launch. Their edges say whether that is a load, a store or a branch."""


class Match(NamedTuple):
    nodes: tuple[int, ...]
    """In graph order. A replacement stands in for the last."""
    operands: tuple[int, ...] = ()
    replacement: Graph | None = None
    """Its first nodes stand for `operands`; the `origin` of the others are indices into `nodes`."""


def together(nodes: Iterable[Node]) -> Match:
    return Match(tuple(sorted({node.id for node in nodes})))


Finder = Callable[[Graph, Node], Match | None]


@dataclass(frozen=True)
class Rule:
    """Finds a class's sites. It sees the graph's structure alone, never a switch or a name."""

    class_id: str
    move: Move
    anchors: tuple[type[Op], ...]
    find: Finder
    leftovers_only: bool = False
    """Keep away from nodes that another class has taken."""
    most_nodes: int | None = None


def rule(
    class_id: str,
    move: Move,
    *anchors: type[Op],
    leftovers_only: bool = False,
    most_nodes: int | None = None,
) -> Callable[[Finder], Rule]:
    """Make a rule of a function, to be tried at every node whose op is one of `anchors`."""
    return lambda find: Rule(class_id, move, anchors, find, leftovers_only, most_nodes)
