"""What became of each place where a class could apply. Every view of fusion reads these."""

from enum import StrEnum
from typing import NamedTuple

from rlx_studio.ir.graph import join_scope


class Status(StrEnum):
    FIRED = "fired"
    OFF = "off"
    DECLINED = "declined"
    BLOCKED = "blocked"
    SUPERSEDED = "superseded"
    MISSED = "missed"


class Remedy(NamedTuple):
    """The change of profile that takes a reason away. The site may then meet another."""

    on: tuple[str, ...] = ()
    off: tuple[str, ...] = ()
    reset: str = ""
    """A key to put back to its default."""


class Outcome(NamedTuple):
    status: Status
    reason: str = ""
    remedy: Remedy | None = None


FIRED = Outcome(Status.FIRED)


def taken_by(*classes: str) -> Outcome:
    rivals = tuple(dict.fromkeys(classes))
    return Outcome(Status.SUPERSEDED, f"taken by {', '.join(rivals)}", Remedy(off=rivals))


def reserved_for(class_id: str) -> Outcome:
    reason = f"this merge belongs to {class_id}, which is not on"
    return Outcome(Status.SUPERSEDED, reason, Remedy(on=(class_id,)))


class Decision(NamedTuple):
    class_id: str
    status: Status
    scope: str
    role: str
    """The anchor's role, with `#2` and so on where a scope has several such sites of the class."""
    reason: str
    members: tuple[str, ...]
    """The titles of the nodes that the site covers."""
    origin: tuple[int, ...]
    """The HIR nodes that those came from."""
    remedy: Remedy | None = None

    @property
    def site(self) -> str:
        """With the class, the key under which a profile switches this site alone."""
        return join_scope(self.scope, self.role)
