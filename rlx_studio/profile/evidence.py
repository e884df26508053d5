"""Evidence: the measurements that `tune` records in a profile."""

from dataclasses import asdict, dataclass, fields
from typing import Any, Self

from rlx_studio.errors import StudioError
from rlx_studio.ir.target import Target
from rlx_studio.profile.error_lines import BadKeyError
from rlx_studio.profile.registry import find_class
from rlx_studio.profile.switches import PHASES
from rlx_studio.profile.targets import target_from_table, target_table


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
    shapes: str = ""
    """Those of the inputs, as `--shape` takes them. A decoder's follow from the step."""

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
    target: Target | None = None
    """What it was compiled for. Files from before this was recorded have none."""

    def to_table(self) -> dict[str, Any]:
        table = asdict(self)
        del table["target"]
        if self.target:
            table["target"] = target_table(self.target)
        for step in table["steps"].values():
            for key in ("cost", "shapes"):
                if not step[key]:
                    del step[key]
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
        if values["target"] is not None:
            try:
                values["target"] = target_from_table(values["target"], f"{key}.target")
            except StudioError as error:
                raise BadKeyError(f"{key}.target", str(error)) from None
        return cls(**values)


_KINDS: dict[object, tuple[tuple[type, ...], str]] = {
    int: ((int,), "a whole number"),
    float: ((int, float), "a number"),
    str: ((str,), "a string"),
    Target | None: ((dict, type(None)), "a table"),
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
