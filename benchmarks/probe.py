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
from typing import IO, Any, cast
from unittest.mock import patch

from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from rlx_studio.cli import program
from rlx_studio.tui.app import StudioApp
from rlx_studio.tui.state.controller import Compiled
from rlx_studio.tui.workbench import Workbench


def facts(widget: Widget, actions: int) -> Iterator[tuple[str, object]]:
    bench = cast(StudioApp, widget.app).bench
    if widget is bench.graph.view:
        drawn = bench.graph._drawn
        yield "graph", list(bench.edits.tried).index(drawn.profile) if drawn else None
        yield "stage", bench.graph.stage
    if widget is bench.dumps.fusion.list:
        yield "dump", _number(bench, bench._shown)
    if widget is bench.header:
        yield (
            "timing",
            _number(bench, bench.loop.compiled) if bench.loop.fresh_measurement else None,
        )
        yield "busy", bool(bench.loop.activity)
        yield "failure", bench.loop.failure
    if widget is bench.switches.list:
        entry = bench.switches.entry
        yield "class", entry and entry.name
    if widget is widget.app.focused:
        state = [getattr(widget, name, None) for name in ("highlighted", "virtual_size", "value")]
        state += [getattr(getattr(widget, "cursor", None), "id", None), id(widget)]
        yield "handled", [actions, getattr(widget, "value", None)]
        yield "focus", [*state, bench.graph.stage, hash(bench.edits.profile)]


def _number(bench: Workbench, compiled: Compiled | None) -> int | None:
    return list(bench.edits.tried).index(compiled.compilation.profile) if compiled else None


def run(pipe: IO[str]) -> int:
    shown: dict[str, object] = {}
    render_lines, run_action, actions = Widget.render_lines, StudioApp.run_action, 0

    async def act(*arguments: Any, **options: Any) -> bool:
        nonlocal actions
        handled = await run_action(*arguments, **options)
        actions += handled
        return handled

    def paint(widget: Widget, crop: Region) -> list[Strip]:
        shown.update(facts(widget, actions))
        return render_lines(widget, crop)

    def report(app: StudioApp) -> None:
        print(json.dumps({**shown, "time": time.monotonic()}), file=pipe, flush=True)

    with (
        patch.object(Widget, "render_lines", paint),
        patch.object(StudioApp, "run_action", act),
        patch.object(StudioApp, "post_display_hook", report),
    ):
        return program()


if __name__ == "__main__":
    sys.exit(run(os.fdopen(int(sys.argv.pop(1)), "w")))
