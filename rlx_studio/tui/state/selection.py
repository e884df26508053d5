"""The one selection that links the panes."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from rlx_studio.compiler.layers.folded import FoldedForm
from rlx_studio.views.graph.boxes import Box, BoxKind
from rlx_studio.views.layers import in_any_layer
from rlx_studio.views.text import distinct


class Subject(NamedTuple):
    """Whatever a row or a box stands for."""

    kind: Literal["class", "node", "kernel"]
    names: tuple[str, ...]
    origin: frozenset[int]
    """Its HIR nodes: what the stages have in common."""
    classes: tuple[str, ...] = ()
    """The classes that shaped a kernel; for a class, itself if it fired."""

    @classmethod
    def of_class(cls, class_id: str, origin: frozenset[int], fired: bool) -> "Subject":
        return cls("class", (class_id,), origin, (class_id,) if fired else ())

    @classmethod
    def of_launches(cls, indices: Iterable[int], folded: FoldedForm) -> "Subject":
        found = folded.launches_among(indices)
        launches = [each.launch for each in found]
        origin = frozenset[int]().union(*(each.origin for each in found))
        classes = distinct(class_id for launch in launches for class_id in launch.classes)
        return cls(
            "kernel", distinct(in_any_layer(launch.name) for launch in launches), origin, classes
        )

    @classmethod
    def of_box(cls, box: Box) -> "Subject":
        kind: Literal["kernel", "node"] = "kernel" if box.kind is BoxKind.LAUNCH else "node"
        return cls(kind, (box.name, *box.other_names), box.origin, box.classes)

    def touches(self, other: "Subject | None") -> bool:
        """One HIR node can become several kernels, so names and classes narrow the match."""
        if other is None or self.origin.isdisjoint(other.origin):
            return self == other and self.kind == "class"  # One of the whole step has no nodes.
        if self.kind == other.kind != "node":
            return not set(self.names).isdisjoint(other.names)
        for fusion_class, kernel in ((self, other), (other, self)):
            if (fusion_class.kind, kernel.kind) == ("class", "kernel") and fusion_class.classes:
                return fusion_class.classes[0] in kernel.classes
        return True

    def closeness(self, other: "Subject | None") -> int:
        """0 if they do not touch; 2 if one is also named in the other, as an op in its kernel."""
        if other is None or not self.touches(other):
            return 0
        return 1 + any(a in b or b in a for a in self.names for b in other.names)
