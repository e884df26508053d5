"""A fusion rule: a pattern, guards and a move. The driver decides, and edits the graph."""

from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass, replace
from enum import Enum, Flag, auto
from typing import NamedTuple, Self

from rlx_studio.compiler.fusion.exemplar import Drawing
from rlx_studio.ir.builder import Value
from rlx_studio.ir.graph import Graph, Node
from rlx_studio.ir.pattern import Captures, Pattern


class Move(Enum):
    """What firing does. The driver makes these moves in this order, each as one phase."""

    RECOGNISE = auto()
    """Replace a composite's primitives by the composite."""
    REWRITE = auto()
    """Replace nodes by others. Each such rule sees the graph as the one before left it."""
    INLINE = auto()
    """Evaluate a node inside each load that reads it."""
    MERGE = auto()
    """Run nodes in one launch. Their edges say whether that is a load, a store or a branch."""


class StepOption(Flag):
    """What a class of the whole step asks of `assemble`."""

    NONE = 0
    ONE_SUBMIT = auto()
    FEEDBACK = auto()
    """The drawn token and the position stay on the device for the next step."""


Nodes = Captures[Node]
Values = Captures[Value]

Rewrite = Callable[[Values], Value]
"""Builds what stands in for the root, from the captures, none of which may come after it."""


class Match(NamedTuple):
    nodes: tuple[int, ...]
    """In graph order. Whatever replaces them stands in for the last."""
    operands: tuple[int, ...] = ()
    replacement: Graph | None = None
    """Its first nodes stand for `operands`; the `origin` of the others are indices into `nodes`."""
    into: Rewrite | None = None
    """A simpler way to give a replacement. With neither, a rewrite leaves the nodes as they are."""
    decline_reason: str = ""
    """A guard that the site fails, and if possible the setting that would get past it."""
    needs: tuple[str, ...] = ()
    """Classes that this site needs, beyond those that its class always does."""


def together(
    nodes: Iterable[Node], *, into: Rewrite | None = None, decline_reason: str = ""
) -> Match:
    ids = tuple(sorted({node.id for node in nodes}))
    return Match(ids, into=into, decline_reason=decline_reason)


SiteFunction = Callable[[Graph, Nodes], Match | None]


def covering(*names: str, into: Rewrite | None = None) -> SiteFunction:
    """The site is these captures, or if none are named every op of the pattern."""
    return lambda _, m: together([m[name] for name in names] or m.ops, into=into)


@dataclass(frozen=True, eq=False)
class Rule:
    """Finds a class's sites. It sees the graph's structure alone, never a switch or a name.

    As a decorator, it takes the function below it for its `site`.
    """

    class_id: str
    move: Move
    pattern: Pattern
    exemplar: Drawing | None = None
    """A minimal graph on which it fires. One rule of each class has it."""
    _: KW_ONLY
    priority: int = 900
    """Within a move, the lowest goes first. The default is just before the general classes."""
    site: SiteFunction = covering()  # noqa: RUF009
    """Makes a site of a match. If it gives None, the next way of matching is tried."""
    chains: bool = False
    """Its merges may become several stages that hand results on within a workgroup."""
    leftovers_only: bool = False
    """Keep away from kernels that another class has given more than pointwise work."""
    max_nodes: int | None = None
    otherwise: Rewrite | None = None
    """For a class that keeps an op whole: the parts that it becomes where the class is off."""
    output: int | None = None
    """For a class of the whole step: the output at which its one site is. No search is made."""
    option: StepOption = StepOption.NONE

    def __call__(self, site: SiteFunction) -> Self:
        return replace(self, site=site)

    def find(self, graph: Graph, node: Node) -> Match | None:
        for m in self.pattern.matches(graph, node):
            if match := self.site(graph, m):
                return match
        return None

    def captures(self, graph: Graph, node: Node) -> Nodes:
        """Those of the site that `find` gives."""
        return next(m for m in self.pattern.matches(graph, node) if self.site(graph, m))
