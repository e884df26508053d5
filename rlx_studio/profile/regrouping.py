"""Regroupings: a user's request that some ops share a launch, or that two of them do not."""

from typing import Literal, NamedTuple, Self

from rlx_studio.errors import StudioError
from rlx_studio.profile.switches import PHASES

Kind = Literal["join", "cut"]
"""Each is also the id of the class under which the driver records its decisions."""
KINDS: tuple[Kind, ...] = "join", "cut"


class Regrouping(NamedTuple):
    kind: Kind
    ops: tuple[str, ...]
    """In the order that they run. No name has a layer in it, so it holds in every layer."""
    phase: str = ""
    """The only one that it holds in."""

    @classmethod
    def parse(cls, kind: Kind, text: str) -> Self:
        """`OP,OP`, with more ops for a join, and then perhaps `:PHASE`."""
        listed, _, phase = text.rpartition(":")
        if phase not in PHASES:
            listed, phase = text, ""
        ops = tuple(filter(None, map(str.strip, listed.split(","))))
        if len(ops) < 2 or (kind == "cut" and len(ops) > 2):
            count = "two ops" if kind == "cut" else "two or more ops"
            raise StudioError(f"a {kind} names {count}, as in o_proj,attn_residual, not {text!r}")
        return cls(kind, ops, phase)

    @property
    def spelling(self) -> str:
        return ",".join(self.ops) + (f":{self.phase}" if self.phase else "")

    @property
    def role(self) -> str:
        """What its sites are called within their scopes."""
        return "+".join(op.rpartition("/")[2] for op in self.ops)

    def holds_in(self, phase: str) -> bool:
        return self.phase in ("", phase)

    def __str__(self) -> str:
        return f"the {self.kind} of {self.spelling}"
