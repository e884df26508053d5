"""The registry of fusion classes: their entries, their rules and their exemplars, as one value."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from pkgutil import iter_modules

from rlx_studio.compiler import classes
from rlx_studio.compiler.fusion.exemplar import build_exemplar
from rlx_studio.compiler.fusion.rule import Rule
from rlx_studio.errors import StudioError
from rlx_studio.flow.built_model import BuiltModel
from rlx_studio.profile.registry import CLASSES, ClassTable, FusionClass


@dataclass(frozen=True, eq=False)
class Registry:
    entries: tuple[FusionClass, ...] = ()
    rules: tuple[Rule, ...] = ()
    """In the order that the driver tries them."""

    def extended(self, *parts: FusionClass | Rule) -> "Registry":
        """With these too. A name that is taken, or a rule of an unknown class, is an error."""
        entries = (*self.entries, *(x for x in parts if isinstance(x, FusionClass)))
        rules, table = (
            (*self.rules, *(x for x in parts if isinstance(x, Rule))),
            ClassTable(entries),
        )
        for rule in rules:
            if (entry := table.find(rule.class_id)).id != rule.class_id:
                raise StudioError(f"a rule names its class by its id: {entry.id!r}")
        return Registry(entries, tuple(sorted(rules, key=lambda x: (x.move.value, x.priority))))

    def exemplar(self, name: str) -> BuiltModel:
        entry = self._table.find(name)
        for rule in self.rules:
            if rule.class_id == entry.id and rule.exemplar:
                return build_exemplar(entry, rule.exemplar)
        raise StudioError(f"{entry.name} has no exemplar")

    @contextmanager
    def activated(self) -> Iterator[None]:
        """Meanwhile, this is what the compiler, profiles and views read in this process."""
        _ACTIVE.append(self)
        CLASSES.reset(self.entries)
        try:
            yield
        finally:
            _ACTIVE.remove(self)
            CLASSES.reset(active_registry().entries)

    @cached_property
    def _table(self) -> ClassTable:
        return ClassTable(self.entries)


def active_registry() -> Registry:
    return _ACTIVE[-1]


def _built_in_rules() -> Iterator[Rule]:
    for found in iter_modules(classes.__path__, f"{classes.__name__}."):
        yield from (x for x in vars(import_module(found.name)).values() if isinstance(x, Rule))


_ACTIVE = [Registry().extended(*CLASSES, *_built_in_rules())]
