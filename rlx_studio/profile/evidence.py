"""Evidence: the measurements that `tune` records in a profile."""

from dataclasses import asdict, dataclass, fields
from typing import Any, Self

from rlx_studio.profile.error_lines import BadKeyError
from rlx_studio.profile.registry import find_class
from rlx_studio.profile.switches import PHASES


@dataclass(frozen=True)
class StepEvidence:
    """Times are in milliseconds. The gain is over the profile that the search started from."""

    batch: int
    seq: int
    past: int
    launches: int
    step_ms: float
    gain_ms: float
    low_ms: float
    high_ms: float
    error: float
    bound: float
    fired: dict[str, int]
    """For each class, at how many sites."""
    cost: float = 0.0
    """Against the unrounded model, if the profile is lossy or was tuned under a bound."""

    @property
    def max_error(self) -> float | None:
        """The bound, unless it was on the kernels alone, and the cost was free to be over it."""
        return self.bound if self.cost <= self.bound else None


@dataclass(frozen=True)
class Evidence:
    model: str
    backend: str
    adapter: str
    steps: dict[str, StepEvidence]
    """By phase."""

    def to_table(self) -> dict[str, Any]:
        table = asdict(self)
        for step in table["steps"].values():
            if not step["cost"]:
                del step["cost"]
        return table

    @classmethod
    def from_table(cls, table: object, key: str = "studio.evidence") -> Self:
        values = _typed(table, cls, key)
        steps = {}
        for phase, step in values["steps"].items():
            path = f"{key}.steps.{phase}"
            if phase not in PHASES:
                raise BadKeyError(path, f"[{path}] names no phase; choose from {', '.join(PHASES)}")
            facts = _typed(step, StepEvidence, path)
            if any(type(count) is not int for count in facts["fired"].values()):
                raise BadKeyError(f"{path}.fired", f"[{path}.fired] must hold whole numbers")
            facts["fired"] = {find_class(name).id: count for name, count in facts["fired"].items()}
            steps[phase] = StepEvidence(**facts)
        values["steps"] = steps
        return cls(**values)


_KINDS: dict[object, tuple[tuple[type, ...], str]] = {
    int: ((int,), "a whole number"),
    float: ((int, float), "a number"),
    str: ((str,), "a string"),
}


def _typed(table: object, record: type, path: str) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise BadKeyError(path, f"{path} must be a table, not {table!r}")
    for member in fields(record):
        allowed, kind = _KINDS.get(member.type, ((dict,), "a table"))
        if type(table.get(member.name, member.default)) not in allowed:
            raise BadKeyError(
                f"{path}.{member.name}",
                f"{path}.{member.name} must be {kind}; tune again, or remove [{path}]",
            )
    return {member.name: table.get(member.name, member.default) for member in fields(record)}
