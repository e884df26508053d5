"""Named targets, which stand for devices that are not here, and targets as files store them."""

import json
from dataclasses import fields, replace
from pathlib import Path
from types import UnionType
from typing import Any, Literal, NamedTuple, Self, get_args, get_origin, get_type_hints

from rlx_studio.errors import StudioError, unknown
from rlx_studio.files import read_text
from rlx_studio.ir.target import Target
from rlx_studio.sanitise import plain

FORMAT = 1

_DESKTOP = Target(
    subgroups=True, f16=True, timestamps=True, integer_dots=True, binding_bytes=(2 << 30) - 4
)

HERE = "here"
"""As a bundle's target, the adapter that the session runs on."""

TARGETS = {
    "webgpu": Target(),
    "apple": replace(_DESKTOP, metal=True, workgroup_bytes=32 << 10, cores=16),
    "nvidia": replace(_DESKTOP, workgroup_bytes=48 << 10, passes_in_flight=1 << 14),
}
"""docs/targets.md gives the source of each limit."""


class NamedTarget(NamedTuple):
    name: str
    target: Target

    def to_record(self) -> dict[str, Any]:
        return {"format": FORMAT, "name": self.name, "target": target_table(self.target)}

    @classmethod
    def from_record(cls, record: Any, origin: object) -> Self:
        if not (isinstance(record, dict) and isinstance(record.get("target"), dict)):
            raise StudioError(f"{origin} holds no target; `doctor --save-target` writes one")
        if record.get("format", FORMAT) != FORMAT:
            raise StudioError(
                f"{origin} has format {record['format']}, and this release reads {FORMAT};"
                " upgrade RLX Studio"
            )
        name = plain(str(record.get("name", origin)))
        return cls(name, target_from_table(record["target"], f"{origin}: target"))


def find_target(source: NamedTarget | str | Path) -> NamedTarget:
    """By name, or from a file that `doctor --save-target` or a bundle's page saved."""
    if isinstance(source, NamedTarget):
        return source
    if isinstance(source, str) and (name := source.lower()) in TARGETS:
        return NamedTarget(name, TARGETS[name])
    path = Path(source)
    if not (path.exists() or path.suffix):
        raise unknown("target", str(source), TARGETS)
    return NamedTarget.from_record(read_record(path), path)


def read_record(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise StudioError(f"{path} is not valid JSON: {error}") from None


def target_table(target: Target) -> dict[str, Any]:
    """Plain data for JSON or TOML. Schedules are a profile's, and no part of a device."""
    values = {x.name: getattr(target, x.name) for x in fields(Target) if x.name != "schedules"}
    stored = json.loads(json.dumps(values))
    return {name: value for name, value in stored.items() if value is not None}


def target_from_table(table: dict[str, Any], origin: str) -> Target:
    """A field that the table lacks takes its default, and one that `Target` lacks is ignored."""
    values = {}
    for name, kind in get_type_hints(Target).items():
        if name in table and name != "schedules":
            try:
                values[name] = _as(kind, table[name])
                if kind is int and not values[name] and getattr(Target, name):
                    raise ValueError
            except (TypeError, ValueError):
                raise StudioError(f"{origin}.{name} cannot be {table[name]!r}") from None
    return Target(**values)


def _as(kind: Any, value: Any) -> Any:
    """Plain data as a value of an annotated type. Raises `ValueError` or `TypeError`."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Literal:
        return arguments[arguments.index(value)]
    if origin is UnionType:
        return _as(arguments[0], value)
    if origin is tuple:
        kinds = arguments[:1] * len(value) if ... in arguments else arguments
        return tuple(_as(*pair) for pair in zip(kinds, value, strict=True))
    if issubclass(kind, tuple):
        return kind(*(_as(*x) for x in zip(get_type_hints(kind).values(), value, strict=True)))
    if not issubclass(kind, type(value)) or (kind is int and value < 0):
        raise ValueError
    return kind(value)
