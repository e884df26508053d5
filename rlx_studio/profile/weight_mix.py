"""A mix: weight formats by scope, and the columns that count most when scales are fitted."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any, NamedTuple, Self

from rlx_studio.errors import StudioError, unknown
from rlx_studio.profile.error_lines import BadKeyError, at
from rlx_studio.profile.fields import WeightStorage, find_field

SCOPED_KEY = "storage.weights"

_COLUMNS = re.compile(r"\d{1,9}:[1-9]\d{0,8}( \d{1,9}:[1-9]\d{0,8})*")


class ScopedFormat(NamedTuple):
    pattern: str
    """A glob over a weight's scope and role, such as `layer0/*` or `*/down_proj`."""
    format: WeightStorage

    @classmethod
    def parse(cls, pattern: str, format: object) -> Self:
        if not pattern.strip():
            raise StudioError(f"{SCOPED_KEY}@ needs a pattern, as in {SCOPED_KEY}@layer0/*=q8_0")
        return cls(pattern.strip(), WeightStorage(str(find_field(SCOPED_KEY).parse(format))))

    def matches(self, *names: str) -> bool:
        return any(fnmatchcase(name, self.pattern) for name in names)

    @property
    def key(self) -> str:
        return f"{SCOPED_KEY}@{self.pattern}"

    def __str__(self) -> str:
        return f"{self.key}={self.format}"


@dataclass(frozen=True)
class WeightMix:
    formats: tuple[ScopedFormat, ...] = ()
    """The last one that matches a weight, and whose blocks divide its rows, holds."""
    importance: tuple[tuple[str, str], ...] = ()
    """By weight, each `COLUMN:TIMES` whose error counts that many times as much as the others'."""

    def with_format(self, scoped: ScopedFormat) -> Self:
        return replace(self, formats=(*(x for x in self.formats if _outlives(x, scoped)), scoped))

    def to_table(self) -> dict[str, Any]:
        formats = [f"{pattern}={format}" for pattern, format in self.formats]
        table = {"formats": formats, "importance": dict(self.importance)}
        return {name: value for name, value in table.items() if value}

    @classmethod
    def from_table(cls, table: Mapping[str, Any]) -> Self:
        for name in table.keys() - {"formats", "importance"}:
            with at(f"studio.mix.{name}"):
                raise unknown("[studio.mix] key", name, ("formats", "importance"))
        with at("studio.mix.formats"):
            formats = tuple(_formats(table.get("formats", [])))
        importance = table.get("importance", {})
        if not isinstance(importance, dict) or not all(
            isinstance(x, str) and _COLUMNS.fullmatch(x) for x in importance.values()
        ):
            key = "studio.mix.importance"
            raise BadKeyError(key, f'[{key}] must hold strings such as "12:40 507:9"')
        return cls(formats, tuple(sorted(importance.items())))


def spell_columns(times: Mapping[int, int]) -> str:
    return " ".join(f"{column}:{count}" for column, count in sorted(times.items()))


def read_columns(spelt: str) -> dict[int, int]:
    return {int(column): int(times) for column, times in (x.split(":") for x in spelt.split())}


def _outlives(earlier: ScopedFormat, later: ScopedFormat) -> bool:
    """Under the same glob, an earlier format still serves the rows that wider blocks cannot."""
    wider = later.format.endswith("_k") and not earlier.format.endswith("_k")
    return earlier.pattern != later.pattern or wider


def _formats(entries: object) -> Iterator[ScopedFormat]:
    if not isinstance(entries, list) or not all(isinstance(x, str) and "=" in x for x in entries):
        raise StudioError('studio.mix.formats must be a list such as ["layer0/*=q8_0"]')
    for entry in entries:
        yield ScopedFormat.parse(*entry.rsplit("=", 1))
