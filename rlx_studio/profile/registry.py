"""The names and meanings of the fusion classes. The rules behind them are the compiler's."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

import tomli

from rlx_studio.errors import StudioError, unknown
from rlx_studio.profile.fusion_pattern import FusionPattern

ALIAS_ORIGIN = "axonml"
"""Every alias is a FusionPattern that means the same as a ClassId."""

SURVEY = Path(__file__).with_name("fires_on.toml")


@dataclass(frozen=True)
class FusionClass:
    name: str
    id: str
    origin: Literal["logos", "axonml", "studio", "plugin"]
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
    brings_loss: bool = False
    """Whether the loss is its own. Other lossy classes only move a rounding that is there."""
    approximates: bool = False
    """Whether it computes something else than the model does, however exact the arithmetic."""
    whole_step: bool = False
    """Whether it is about the step as a whole, and shapes no kernel."""
    not_on_targets: tuple[str, ...] = ()
    """The values of `fusion.target` under which it is off."""
    turned_off_by: tuple[str, ...] = ()
    """Keys of the profile that turn it off when they are set."""
    plugin: str = ""
    """The file or the module that it came from, if it is a plug-in's."""

    @property
    def label(self) -> str:
        """Its name, marked if it is a substitute."""
        return f"{self.name} (substitute)" if self.support == "substitute" else self.name

    @property
    def pattern(self) -> FusionPattern | None:
        """The pattern that names this class, and so holds upstream's estimate of its speedup."""
        names = {letters(name) for name in (self.name, *self.aliases)}
        return next((pattern for pattern in FusionPattern if letters(pattern) in names), None)


def _read_classes() -> Iterator[FusionClass]:
    tables = tomli.loads(Path(__file__).with_name("classes.toml").read_text(encoding="utf-8"))
    for class_id, table in tables.items():
        tuples = {key: tuple(value) for key, value in table.items() if isinstance(value, list)}
        yield FusionClass(id=class_id, **table | tuples)


def letters(name: str) -> str:
    """What `AddNorm`, `add_norm` and `add-norm` have in common."""
    return name.lower().replace("_", "").replace("-", "")


_REGROUPINGS = tuple(
    FusionClass(name, name.lower(), "studio", "launch", "fused", meaning, default=True)
    for name, meaning in (
        ("Join", "Ops that you asked to have in one launch share one."),
        ("Cut", "Two ops that you asked to have in separate launches stay apart."),
    )
)
"""Their sites come from the profile. They have switches and decisions, but are in no list."""


class ClassTable:
    """Entries in their order, and by name."""

    def __init__(self, entries: Iterable[FusionClass]) -> None:
        self.reset(entries)

    def reset(self, entries: Iterable[FusionClass]) -> None:
        listed, by_name = tuple(entries), dict[str, FusionClass]()
        for entry in (*_REGROUPINGS, *listed):
            for name in (entry.id, entry.name, *entry.aliases):
                if by_name.setdefault(letters(name), entry) is not entry:
                    raise StudioError(f"there is a fusion class called {name!r} already")
                by_name[name] = entry
        self._entries, self._by_name = listed, by_name

    def __iter__(self) -> Iterator[FusionClass]:
        return iter(self._entries)

    def find(self, name: str) -> FusionClass:
        """The class with that name, id or alias, in any letter case."""
        if found := self._by_name.get(name) or self._by_name.get(letters(name)):
            return found
        raise unknown(
            "fusion class", name, [x for each in self for x in (each.name, *each.aliases)]
        )


CLASSES = ClassTable(_read_classes())
"""The entries of the compiler's active `Registry`. Read it where it is needed, and keep no copy."""

find_class = CLASSES.find


def fires_on(class_id: str) -> list[str]:
    """The bundled models on which scripts/class_catalogue.py saw the class fire."""
    return _survey().get(class_id, [])


@cache
def _survey() -> dict[str, list[str]]:
    return tomli.loads(SURVEY.read_text(encoding="utf-8"))
