"""Text evidence: the quality that `tune --text` measured. It holds for any adapter."""

import math
from dataclasses import asdict, dataclass, fields
from typing import Any, Self

from rlx_studio.profile.error_lines import BadKeyError

KEY = "studio.text_evidence"


@dataclass(frozen=True)
class FrontierPoint:
    """A mix that the search ran on its own part of the text."""

    weight_bytes: int
    kl: float
    top1: float
    step_ms: float
    """0 if the budget left no time to measure it."""
    chosen: bool


@dataclass(frozen=True)
class TextEvidence:
    """The figures are from the `unseen` windows, which the search did not use."""

    sha256: str
    objective: str
    max_kl: float
    window: int
    unseen: tuple[int, ...]
    tokens: int
    kl: tuple[float, ...]
    """The mean, and the two ends of its interval."""
    top1: float
    perplexity: float
    reference_perplexity: float
    weight_bytes: int
    frontier: tuple[FrontierPoint, ...]

    def to_table(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_table(cls, table: object) -> Self:
        try:
            record: Self = _read(cls, table)
            if len(record.kl) != 3 or not (record.unseen and record.frontier):
                raise ValueError
        except (KeyError, TypeError, ValueError):
            raise BadKeyError(KEY, f"[{KEY}] is damaged; tune again, or remove it") from None
        return record


def _read(kind: Any, value: Any) -> Any:
    if kind in (TextEvidence, FrontierPoint):
        return kind(*(_read(member.type, value[member.name]) for member in fields(kind)))
    if items := getattr(kind, "__args__", None):
        return tuple(_read(items[0], item) for item in value)
    if type(value) not in ((int, float) if kind is float else (kind,)):
        raise TypeError
    if kind is not str and not 0 <= value < math.inf:
        raise ValueError
    return value
