"""Shell completion candidates. Typer keeps those that begin with what was typed."""

import glob
from collections.abc import Iterable
from typing import Any

from typer.core import TyperGroup


def models(incomplete: str) -> list[str]:
    from rlx_studio.lab.catalog import samples

    return _or_files(incomplete, (sample.name for sample in samples()))


def profiles(incomplete: str) -> list[str]:
    from rlx_studio.profile.compile_profile import PRESETS

    return _or_files(incomplete, ("default", *PRESETS))


def targets(incomplete: str) -> list[str]:
    from rlx_studio.profile.targets import TARGETS

    return _or_files(incomplete, tuple(TARGETS))


def classes(incomplete: str) -> list[str]:
    """By name, or by id once a small letter is typed."""
    from rlx_studio.profile.registry import CLASSES

    return [entry.id if incomplete[:1].islower() else entry.name for entry in CLASSES]


def settings() -> list[str]:
    from rlx_studio.profile.fields import FIELDS, OWN_FIELDS, spell

    return [
        f"{field.key}={spell(value)}"
        for field in FIELDS + OWN_FIELDS
        for value in ((field.default,) if field.limits else field.choices)
    ]


def backends() -> list[str]:
    from rlx_studio.ir.backend import backend_names

    return backend_names()


def _or_files(incomplete: str, names: Iterable[str]) -> list[str]:
    """A shell lists files itself only when it is offered nothing."""
    matching = [name for name in names if name.startswith(incomplete)]
    return matching and matching + sorted(glob.glob(f"{glob.escape(incomplete)}*"))  # noqa: PTH207


class CommandsOrModel(TyperGroup):
    """Completes a line that names no command as one for `tui`."""

    ignore_unknown_options = True

    def shell_complete(self, ctx: Any, incomplete: str) -> list[Any]:
        tui = self.commands["tui"]
        model = tui.params[0].shell_complete(ctx, incomplete) if incomplete[:1].isalpha() else []
        return [*super().shell_complete(ctx, incomplete), *model]

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        return super().resolve_command(ctx, args if args[0] in self.commands else ["tui", *args])
