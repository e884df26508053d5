"""The parts of a picture. Every string here is already safe to print."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from enum import Enum
from typing import NamedTuple

from rlx_studio.compiler.layers.folded import RepeatedDecision
from rlx_studio.ir.regions import layer_of, within_stack
from rlx_studio.profile.registry import letters
from rlx_studio.views.layers import in_any_layer, listed
from rlx_studio.views.text import times


class BoxKind(Enum):
    INPUT = "input"
    OUTPUT = "output"
    OP = "op"
    VIEW = "view"
    LAUNCH = "launch"
    SCOPE = "scope"


class Edge(NamedTuple):
    source: int
    type: str


class Box(NamedTuple):
    id: int
    kind: BoxKind
    name: str
    scope: str
    origin: frozenset[int]
    """The HIR nodes that it stands for, in every layer that was folded into it."""
    inputs: tuple[Edge, ...] = ()
    op: str = ""
    result: str = ""
    attributes: str = ""
    holds: tuple[str, ...] = ()
    """The weights, state and scalars that it reads, which have no box of their own."""
    members: str = ""
    """The ops of a launch."""
    classes: tuple[str, ...] = ()
    shared: tuple[str, ...] = ()
    """The boxes that it reads along with other layers; no edge is drawn from them."""
    feeds_layers: bool = False
    """Whether it is one of those."""
    other_names: tuple[str, ...] = ()
    """What it is called in some of the layers that were folded into it."""
    launches: tuple[int, ...] = ()
    """Where it is in the program, in every layer."""
    parts: frozenset[str] = frozenset()
    """Where it is less than its HIR nodes: a MIR node's role, or the titles in a launch."""
    copies: int = 1
    """How many like launches of one layer it stands for."""
    absent_from: int | None = None
    """The first layer, if what comes before the layers does this work for it."""
    only_in: int | None = None
    """The first layer, if each later one has this work done by the layer before."""

    def reads(self, other: "Box") -> bool:
        return any(edge.source == other.id for edge in self.inputs)

    def takes_part_in(self, site: RepeatedDecision) -> bool:
        if self.origin.isdisjoint(site.origin):
            return False
        decision = site.decision
        roles = (title.rpartition(":")[0] for title in decision.members)
        named = not self.parts or not self.parts.isdisjoint((*decision.members, *roles))
        return named or decision.class_id in self.classes

    @property
    def words(self) -> str:
        """What a search looks in: its name, its scope, its ops, its classes and its shape."""
        facts = f"{self.scope}/{self.name}", self.op, self.members, self.result
        return letters("\n".join((*facts, *self.other_names, *self.classes)))

    @property
    def work(self) -> str:
        """Its op or ops, unless its name already says that."""
        ops = self.members or self.op
        return "" if ops == self.name else ops

    @property
    def remarks(self) -> list[str]:
        """What its lack of an edge, or of a twin, would otherwise hide."""
        remarks = [f"or {name}" for name in self.other_names] + [f"← {x}" for x in self.shared]
        parts = [f"in {self.copies} launches"] * (self.copies > 1)
        if self.absent_from is not None:
            remarks.append(f"not in layer{within_stack(self.absent_from)}")
        if self.only_in is not None:
            remarks.append(f"only in layer{within_stack(self.only_in)}")
        return parts + remarks + ["→ layers"] * self.feeds_layers


def by_layer(boxes: Iterable[Box]) -> dict[int, list[Box]]:
    layers: dict[int, list[Box]] = defaultdict(list)
    for box in boxes:
        if (layer := layer_of(box.scope)) is not None:
            layers[layer].append(box)
    return dict(sorted(layers.items()))


def structure(layer: Sequence[Box]) -> tuple[Box, ...]:
    """A layer without what tells it from its twins: ids, names, and what it reads from outside."""
    places = {box.id: place for place, box in enumerate(layer)}
    return tuple(
        box._replace(
            id=0,
            name="",
            scope=in_any_layer(box.scope),
            origin=frozenset(),
            launches=(),
            parts=frozenset(),
            absent_from=None,
            inputs=tuple(
                Edge(places[x.source], x.type) if x.source in places else Edge(-1, "")
                for x in box.inputs
            ),
        )
        for box in layer
    )


class Run(NamedTuple):
    """Layers of equal structure, drawn as the first of them."""

    layers: tuple[int, ...]

    @property
    def label(self) -> str:
        first, last = within_stack(self.layers[0]), within_stack(self.layers[-1])
        count = len(self.layers)
        unbroken = 1 < count == last - first + 1
        names = f"layer{first} … layer{last}" if unbroken else f"layer{listed(self.layers)}"
        return f"{names}  {times(count)}".rstrip()


class Picture(NamedTuple):
    boxes: tuple[Box, ...]
    """Each after those that it reads."""
    runs: dict[int, Run]
    """By their first layer."""
