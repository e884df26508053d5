"""Opening the TUI."""

import os
import sys
from typing import Annotated

from typer import Argument

from rlx_studio.cli import completion
from rlx_studio.cli.options import MODEL_HELP, Setup
from rlx_studio.errors import StudioError


def tui(
    model: Annotated[
        str | None, Argument(metavar="[MODEL]", help=MODEL_HELP, autocompletion=completion.models)
    ] = None,
    *,
    setup: Setup,
) -> None:
    """Open the TUI. This is the command when none is named."""
    if in_a_terminal := sys.stdin.isatty() or sys.stderr.isatty():
        _favour_the_screen()
    with setup.open(model) as session:
        if not in_a_terminal:
            raise StudioError("the TUI needs a terminal; `rlx-studio --help` lists what does not")
        from rlx_studio.views.layout import prepare_layout

        prepare_layout()
        from rlx_studio.tui import run_tui

        run_tui(session)


def _favour_the_screen() -> None:
    from rlx_studio.lab.worker import NICENESS_VARIABLE

    # A software adapter fills every core, and would leave the screen a part of one.
    os.environ.setdefault(NICENESS_VARIABLE, "19")
    # Textual may wait two periods before a frame, and paints none unless something has changed.
    os.environ.setdefault("TEXTUAL_FPS", "240")
