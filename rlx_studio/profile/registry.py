"""The names and meanings of the fusion classes. The rules behind them are the compiler's."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

import tomli

from rlx_studio.errors import unknown
from rlx_studio.profile.fusion_pattern import FusionPattern

ALIAS_ORIGIN = "axonml"
"""Every alias is a FusionPattern that means the same as a ClassId."""


@dataclass(frozen=True)
class FusionClass:
    name: str
    id: str
    origin: Literal["logos", "axonml", "studio"]
    group: str
    kind: Literal["fused", "primitive", "placement", "numerics", "schedule"]
    meaning: str
    needs: tuple[str, ...] = ()
    """The ids of the classes that must be on for this one to fire."""
    lossy: bool = False
    """Whether it changes values by more than rounding."""
    default: bool = False
    support: Literal["native", "substitute"] = "native"
    substitute: str = ""
    """Where WebGPU cannot do what the name says: what stands in for what."""
    aliases: tuple[str, ...] = ()
    """Other names for the same switch."""

    @property
    def label(self) -> str:
        """Its name, marked if it is a substitute."""
        return self.name + " (substitute)" * (self.support == "substitute")

    @property
    def pattern(self) -> FusionPattern | None:
        """The pattern that names this class, and so holds upstream's estimate of its speedup."""
        names = {letters(name) for name in (self.name, *self.aliases)}
        return next((pattern for pattern in FusionPattern if letters(pattern) in names), None)


def _read_classes() -> tuple[FusionClass, ...]:
    tables = tomli.loads(Path(__file__).with_name("classes.toml").read_text(encoding="utf-8"))
    return tuple(
        FusionClass(
            id=class_id,
            needs=tuple(table.pop("needs", ())),
            aliases=tuple(table.pop("aliases", ())),
            **table,
        )
        for class_id, table in tables.items()
    )


def letters(name: str) -> str:
    """What `AddNorm`, `add_norm` and `add-norm` have in common."""
    return name.lower().replace("_", "").replace("-", "")


CLASSES = _read_classes()

_BY_NAME = {name: entry for entry in CLASSES for name in (entry.name, *entry.aliases)}
_BY_LETTERS = {letters(name): entry for name, entry in _BY_NAME.items()}


@cache
def find_class(name: str) -> FusionClass:
    """The class with that name, id or alias, in any letter case."""
    if found := _BY_LETTERS.get(letters(name)):
        return found
    raise unknown("fusion class", name, _BY_NAME)
