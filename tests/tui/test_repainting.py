import re

import pytest
from textual._compositor import Compositor
from textual.app import App
from textual.geometry import Region

from rlx_studio.tui.widgets.compositor import SparingCompositor
from rlx_studio.tui.widgets.line_view import Lines
from rlx_studio.tui.widgets.row_list import STRETCH, Row, RowList
from rlx_studio.views.text import line

IDLE_MOVE = re.compile(r"\x1b\[\d+;\d+H(?=\n|$)")
TOUR = "down down space 2 2 2 down down ] 3 down o g 4 down f end 4 4 pagedown d 1 u z"


def painted(user):
    return [list(strip.simplify()) for strip in user.app.screen._compositor.render_strips()]


@pytest.mark.slow
async def test_painting_only_the_changes_gives_what_painting_everything_does(studio):
    async with studio() as user:
        for key in TOUR.split():
            await user.press(key)
            await user.settle()
            patched = painted(user)
            for widget in user.workbench.query(Lines):
                widget._strips.clear()
                widget.refresh(layout=True)
            await user.drain()
            assert painted(user) == patched, key


async def test_a_partial_update_is_the_one_that_textual_would_make(studio):
    async with studio() as user:
        ours, console = user.workbench._compositor, user.app.console
        for dirty in (
            [Region(0, 0, 160, 1), Region(0, 44, 160, 1)],
            [Region(1, 5, 36, 2), Region(39, 6, 58, 20)],
            [Region(30, 10, 90, 3), Region(150, 40, 10, 5)],
        ):
            updates = []
            for render in SparingCompositor.render_partial_update, Compositor.render_partial_update:
                ours._dirty_regions.update(dirty)
                updates.append(IDLE_MOVE.sub("", render(ours).render_segments(console)))
            assert updates[0] == updates[1] != ""


async def test_the_cursor_passes_over_headings_and_stays_in_sight():
    rows = RowList(STRETCH)
    async with App().run_test(size=(20, 5)) as pilot:
        await pilot.app.mount(rows)
        rows.focus()
        rows.fill([Row(n if n % 4 else None, [line(f"row {n}")]) for n in range(13)])
        visited = []
        for key in ["up", "down", "j", "pagedown", "down", "pagedown", "pageup", "home", "end"]:
            await pilot.press(key)
            visited.append(rows.row.key)
            assert f" row {rows.row.key}" in [rows.render_line(y).text.rstrip() for y in range(5)]
        assert visited == [11, 1, 2, 7, 9, 11, 6, 1, 11]

        rows.fill([Row(n, [line(f"row {n}")]) for n in (12, 11, 10)])
        assert rows.row.key == 11
        rows.fill([])
        await pilot.press("down", "pagedown", "end", "enter")
        assert rows.row is None
