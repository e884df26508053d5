"""The command table, and the mapping from errors to a message and an exit status."""

import sys
import warnings
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Annotated

import typer

from rlx_studio.cli.commands import (
    ablate,
    bench,
    bundle,
    check,
    classes,
    diff,
    doctor,
    generate,
    inspect,
    matrix,
    profile,
    quality,
    report,
    run,
    samples,
    svg,
    tui,
    tune,
    verify,
)
from rlx_studio.cli.completion import CommandsOrModel
from rlx_studio.cli.options import with_option_groups
from rlx_studio.cli.output import note
from rlx_studio.errors import CheckError, StudioError, unknown

_COMMANDS: dict[str, Callable[..., None]] = {
    "tui": tui.tui,
    "inspect": inspect.inspect,
    "run": run.run,
    "generate": generate.generate,
    "bench": bench.bench,
    "verify": verify.verify,
    "quality": quality.quality,
    "ablate": ablate.ablate,
    "tune": tune.tune,
    "matrix": matrix.matrix,
    "check": check.check,
    "diff": diff.diff,
    "bundle": bundle.bundle,
    "svg": svg.svg,
    "report": report.report,
    "classes": classes.classes,
    "samples": samples.samples,
    "doctor": doctor.doctor,
}
_GROUPS: dict[str, tuple[str, list[Callable[..., None]]]] = {
    "profile": (
        "Explain, check or write a profile.",
        [profile.show, profile.lint, profile.export],
    ),
}
_NAMES = (*_COMMANDS, *_GROUPS)
_OWN_OPTIONS = ("-h", "--help", "--version", "--install-completion", "--show-completion")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line. Returns 0, or 1 if a check failed, or 2 for bad input."""
    try:
        arguments = _with_command(list(sys.argv[1:] if argv is None else argv))
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            status = _application()(arguments, "rlx-studio", standalone_mode=False)
    except StudioError as error:
        note(f"rlx-studio: {error}")
        return 1 if isinstance(error, CheckError) else 2
    except typer.TyperException as error:
        context = getattr(error, "ctx", None)
        advice = f" (see `{context.command_path} --help`)" if context else ""
        note(f"rlx-studio: {error.format_message().removesuffix('.')}{advice}")
        return 2
    except typer.Abort:
        return 130
    return status or 0


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    note(f"rlx-studio: {' '.join(str(message).split())}")


@cache
def _application() -> Callable[..., int | None]:
    app = typer.Typer(
        cls=CommandsOrModel,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
        subcommand_metavar="[MODEL] | COMMAND [ARGS]...",
    )
    app.callback()(_studio)
    for name, command in _COMMANDS.items():
        app.command(name)(with_option_groups(command))
    for name, (summary, commands) in _GROUPS.items():
        group = typer.Typer(help=summary)
        for command in commands:
            group.command()(with_option_groups(command))
        app.add_typer(group, name=name)
    return typer.main.get_command(app)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"rlx-studio {version('rlx-studio')}")
        raise typer.Exit


def _studio(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Toggle a model's fusions, watch its kernels and their times change, export the profile.

    With no command, opens the TUI on MODEL, or on a bundled sample. MODEL is a Hugging Face id or
    folder, a config.json alone (random weights), a .gguf, an .onnx, upstream RLX's graph JSON,
    script.py[:function] giving a ModelFlow, a name from `rlx-studio samples`, or exemplar:CLASS.
    """


def _with_command(arguments: list[str]) -> list[str]:
    """A line that names no command is one for `tui`."""
    if arguments and arguments[0] in (*_NAMES, *_OWN_OPTIONS):
        return arguments
    if arguments and arguments[0].isalpha() and not Path(arguments[0]).exists():
        from rlx_studio.lab.catalog import samples as bundled_samples

        models = [sample.name for sample in bundled_samples()]
        if arguments[0] not in models:
            raise unknown("command or model", arguments[0], [*_NAMES, *models])
    return ["tui", *arguments]
