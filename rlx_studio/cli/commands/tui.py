"""`tui`: open the terminal interface."""

import sys
from typing import Annotated

from typer import Argument

from rlx_studio.cli import completion
from rlx_studio.cli.options import MODEL_HELP, MeasuredOption, Setup, TargetOption, TextOption
from rlx_studio.errors import StudioError
from rlx_studio.process.environment import unless_set, variables

_NICENESS = 19
"""The worker's. A software adapter fills every core, and would leave the screen a part of one."""

FRAME_RATE = "TEXTUAL_FPS", "240"
"""Textual may wait two periods before a frame, and paints none unless something has changed. It
reads this variable as it is imported."""


def tui(
    model: Annotated[
        str | None, Argument(metavar="[MODEL]", help=MODEL_HELP, autocompletion=completion.models)
    ] = None,
    target: TargetOption = None,
    measured: MeasuredOption = None,
    text: TextOption = None,
    *,
    setup: Setup,
) -> None:
    """Open the TUI. This is the command when none is named."""
    from rlx_studio.lab.quality.text import Text

    passage = Text.read(text) if text else None
    with setup.open(model, _NICENESS, target, measured) as session:
        if not (sys.stdin.isatty() or sys.stderr.isatty()):
            raise StudioError("the TUI needs a terminal; `rlx-studio --help` lists what does not")
        from rlx_studio.views.graph.layout import prepare_layout

        prepare_layout()
        with variables(unless_set(*FRAME_RATE)):
            from rlx_studio.tui import run_tui

        run_tui(session, passage)
