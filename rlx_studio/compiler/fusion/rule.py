"""What a rule is. Rules only describe sites; the driver decides, and edits the graph."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum, Flag, auto
from typing import NamedTuple, TypedDict, Unpack

from rlx_studio.ir.builder import Value
from rlx_studio.ir.graph import Graph, Node, Op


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


Respelling = Callable[[Value], Value]
"""Builds what stands in for a value, looking back from it through `.op` and `.operands`."""


class Match(NamedTuple):
    nodes: tuple[int, ...]
    """In graph order. Whatever replaces them stands in for the last."""
    operands: tuple[int, ...] = ()
    replacement: Graph | None = None
    """Its first nodes stand for `operands`; the `origin` of the others are indices into `nodes`."""
    into: Respelling | None = None
    """A simpler way to give a replacement. With neither, a rewrite leaves the nodes as they are."""
    objection: str = ""
    """A guard that the site fails, and if possible the setting that would get past it."""
    needs: tuple[str, ...] = ()
    """Classes that this site needs, beyond those that its class always does."""


def together(
    nodes: Iterable[Node], *, into: Respelling | None = None, objection: str = ""
) -> Match:
    return Match(tuple(sorted({node.id for node in nodes})), into=into, objection=objection)


Finder = Callable[[Graph, Node], Match | None]


@dataclass(frozen=True, eq=False)
class Rule:
    """Finds a class's sites. It sees the graph's structure alone, never a switch or a name."""

    class_id: str
    move: Move
    anchors: tuple[type[Op], ...]
    find: Finder
    chains: bool = False
    """Its merges may become several stages that hand results on within a workgroup."""
    reserves: bool = True
    """Where its class is off, no other may merge the same nodes: that would be the same kernel."""
    leftovers_only: bool = False
    """Keep away from kernels that another class has given more than pointwise work."""
    most_nodes: int | None = None
    otherwise: Respelling | None = None
    """For a class that keeps an op whole: the parts that it becomes where the class is off."""
    yields_to: str = ""
    """An earlier rewrite whose sites this one leaves alone."""
    output: int | None = None
    """For a class of the whole step: the output at which its one site is. No search is made."""
    option: StepOption = StepOption.NONE


class _Options(TypedDict, total=False):
    chains: bool
    reserves: bool
    leftovers_only: bool
    most_nodes: int
    otherwise: Respelling
    yields_to: str
    output: int
    option: StepOption


def rule(
    class_id: str, move: Move, *anchors: type[Op], **options: Unpack[_Options]
) -> Callable[[Finder], Rule]:
    """Make a rule of a function, to be tried at every node whose op is one of `anchors`."""
    return lambda find: Rule(class_id, move, anchors, find, **options)
