"""`rlx-studio`, reporting what each frame of its TUI shows, as lines of JSON on a pipe.

Usage: python -m benchmarks.probe DESCRIPTOR [ARGUMENT]...

A widget's fact is read only as that widget is painted, so a result that has been computed but is
not yet on the screen does not count. Profiles are numbered in the order that they were first tried.
"""

import json
import os
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import IO, Any, cast
from unittest.mock import patch

from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from rlx_studio.cli import program
from rlx_studio.tui.app import StudioApp
from rlx_studio.tui.state.compile_loop import Compiled
from rlx_studio.tui.widgets.line_view import Lines
from rlx_studio.tui.workbench import Workbench


def facts(widget: Widget, actions: int) -> Iterator[tuple[str, object]]:
    workbench = cast(StudioApp, widget.app).workbench
    if widget is workbench.graph.view:
        drawn = workbench.graph._drawn
        yield "graph", list(workbench.session.history.tried).index(drawn.profile) if drawn else None
        yield "stage", workbench.graph.stage
    if widget is workbench.dumps.fusion.list:
        yield "dump", _number(workbench, workbench._shown)
    if widget is workbench.header:
        yield (
            "timing",
            _number(workbench, workbench.controller.loop.compiled)
            if workbench.controller.loop.fresh_measurement
            else None,
        )
        yield "busy", bool(workbench.controller.loop.activity)
        yield "failure", workbench.controller.loop.failure
    if widget is workbench.switches.list:
        entry = workbench.switches.entry
        yield "class", entry and entry.name
    if widget is widget.app.focused:
        state = [getattr(widget, name, None) for name in ("highlighted", "virtual_size", "value")]
        state += [getattr(getattr(widget, "cursor", None), "id", None), id(widget)]
        yield "handled", [actions, getattr(widget, "value", None)]
        yield "focus", [*state, workbench.graph.stage, hash(workbench.session.profile)]


def _number(workbench: Workbench, compiled: Compiled | None) -> int | None:
    return (
        list(workbench.session.history.tried).index(compiled.compilation.profile)
        if compiled
        else None
    )


def run(pipe: IO[str]) -> int:
    shown: dict[str, object] = {}
    run_action, actions = StudioApp.run_action, 0

    async def act(*arguments: Any, **options: Any) -> bool:
        nonlocal actions
        handled = await run_action(*arguments, **options)
        actions += handled
        return handled

    def watching(kind: type[Widget]) -> AbstractContextManager[object]:
        render_lines = kind.render_lines

        def paint(widget: Widget, crop: Region) -> list[Strip]:
            shown.update(facts(widget, actions))
            return render_lines(widget, crop)

        return patch.object(kind, "render_lines", paint)

    def report(app: StudioApp) -> None:
        print(json.dumps({**shown, "time": time.monotonic()}), file=pipe, flush=True)

    with (
        watching(Widget),
        watching(Lines),
        patch.object(StudioApp, "run_action", act),
        patch.object(StudioApp, "post_display_hook", report),
    ):
        return program()


if __name__ == "__main__":
    sys.exit(run(os.fdopen(int(sys.argv.pop(1)), "w")))
