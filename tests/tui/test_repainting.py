import pytest
from textual.app import App
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from rlx_studio.tui.widgets.line_view import Lines
from rlx_studio.tui.widgets.pane import Pane
from rlx_studio.tui.widgets.row_list import STRETCH, Row, RowList
from rlx_studio.tui.widgets.scroll_bar import QuickScrollBar
from rlx_studio.views.text import line

TOUR = "down down space 2 2 2 down down ] 3 down o g 4 down f end 4 4 pagedown d 1 u z"


def painted(user):
    return [list(strip.simplify()) for strip in user.app.screen._compositor.render_strips()]


def cells(strip):
    """A blank shows only the colour behind it."""
    return [
        (char, str(style) if char != " " else style.color if style.reverse else style.bgcolor)
        for text, style, _ in strip
        for char in text
    ]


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


@pytest.mark.parametrize("keys", ["2", "?", "down enter"])
async def test_a_patch_paints_the_dirty_regions_as_textual_would(studio, keys):
    async with studio() as user:
        await user.press(*keys.split())
        await user.settle()
        compositor, behind = user.app.screen._compositor, user.app._background_screens
        whole = compositor.render_update(full=True, screen_stack=behind).strips
        expected = {
            (x, y): cell
            for y, strips in enumerate(whole)
            for x, cell in enumerate(cells(Strip.join(strips)))
        }
        for dirty in (
            [Region(0, 0, 160, 1), Region(0, 44, 160, 1)],
            [Region(1, 5, 36, 2), Region(39, 6, 58, 20)],
            [Region(30, 10, 90, 3), Region(150, 40, 10, 5)],
            [Region(0, 0, 160, 45)],
        ):
            compositor._dirty_regions.update(dirty)
            patch = compositor.render_update(screen_stack=behind)
            patched = {
                (x, y): cell
                for (left, y), strip in patch.strips.items()
                for x, cell in enumerate(cells(strip), left)
            }
            assert patched.items() <= expected.items()
            assert {xy for xy in expected if any(x.contains(*xy) for x in dirty)} <= patched.keys()
            assert {y for _, y in patched} == {y for x in dirty for y in x.line_range}


async def test_the_quick_ways_to_paint_give_what_textuals_own_does(studio):
    async with studio() as user:
        await user.press("down", "2", "down")
        await user.settle()
        shown = user.workbench._compositor.visible_widgets
        for kind in (Lines, Pane, QuickScrollBar):
            widgets = [x for x in shown if isinstance(x, kind)]
            assert widgets
            for widget in widgets:
                crop = widget.outer_size.region.shrink((0, widget.scrollbar_size_vertical, 0, 0))
                widget._styles_cache.clear()
                own, textuals = widget.render_lines(crop), Widget.render_lines(widget, crop)
                assert list(map(cells, own)) == list(map(cells, textuals)), widget


async def test_the_widget_that_took_a_key_is_painted_before_the_rest(studio, monkeypatch):
    async with studio() as user:
        shown = []
        monkeypatch.setattr(user.app, "_display", lambda _, patch: shown.append(patch))
        await user.press("down")
        first, *rest = (patch.strips for patch in shown if patch)
        is_inside = user.app.focused.region.contains_point
        assert all(map(is_inside, first)) and not all(is_inside(x) for y in rest for x in y)


async def test_help_scrolls_to_its_last_line(studio):
    async with studio() as user:
        await user.press("?")
        await user.settle()
        assert "Anywhere" in user.screen and "the same in 30 layers" not in user.screen
        await user.press("end")
        await user.app.animator.wait_until_complete()
        await user.settle()
        assert "Anywhere" not in user.screen and "the same in 30 layers" in user.screen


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
