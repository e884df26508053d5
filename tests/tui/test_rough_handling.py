"""Keys that come all at once, a terminal that shrinks, and the mouse."""

from textual import events

from rlx_studio.views.graph import browsing


def type_at_once(user, *keys):
    for key in keys:
        user.app.post_message(events.Key(key, {"space": " ", "slash": "/"}.get(key)))


async def wheel(user, widget, notches):
    for _ in range(notches):
        widget.post_message(events.MouseScrollDown(widget, 1, 1, 0, 0, 0, False, False, False))
        await user.drain()


async def test_keys_that_arrive_together_act_in_order(studio):
    async with studio() as user:
        expected = user.profile.with_class("AddNorm", False)
        type_at_once(user, "slash", *"addnorm", "enter", "space", "3", "o", "4")
        await user.until(lambda: user.workbench.dumps.has_focus_within)
        await user.settle()
        assert user.profile == expected and "▾share" in user.screen


async def test_a_shrunken_terminal_keeps_the_cursor_and_the_last_keys_in_sight(studio):
    async with studio() as user:
        await user.press("end")
        await user.pilot.resize_terminal(80, 24)
        await user.until(lambda: "q quit" in user.screen)
        assert "+ no site here" in user.screen


async def test_a_small_terminal_shows_a_box_s_facts_and_its_sites_together(studio):
    async with studio(size=(80, 22)) as user:
        await user.press("2", "2", "2")
        await user.settle()
        await user.press("home", "down", "down", "enter")
        first = user.screen
        assert "matmul ×3" in first and " fired" in first and "✓ " in first
        await user.press("pagedown")
        await user.until(lambda: "matmul ×3" not in user.screen)
        await user.press("pageup", "pageup")
        await user.until(lambda: user.screen == first)


async def test_a_new_measurement_leaves_a_scrolled_list_where_it_is(studio):
    async with studio(size=(80, 24)) as user:
        await user.press("4", "home")
        rows = user.workbench.dumps.fusion.list
        await wheel(user, rows, 5)
        await user.until(lambda: rows.scroll_y == rows.scroll_target_y > 0)
        scrolled = rows.scroll_y
        rows.fill(list(rows.rows))
        await user.drain()
        assert rows.scroll_y == scrolled


async def test_the_wheel_goes_on_past_the_boxes_that_are_laid_out(studio, monkeypatch):
    monkeypatch.setattr(browsing, "WINDOW", 9)
    async with studio(size=(160, 60)) as user:
        view = user.workbench.graph.view
        assert view.atlas.boxes[-1] not in view.boxes
        for _ in view.atlas.boxes:
            await wheel(user, view, 1)
            await user.settle()
        assert view.atlas.boxes[-1] in view.boxes


async def test_a_double_click_on_a_switch_opens_nothing(studio):
    async with studio() as user:
        await user.click("[x] AddNorm", right=1, times=2)
        assert user.app.screen is user.workbench and user.workbench.session.history.can_undo


async def test_another_step_is_not_shown_as_an_edit_s_result(studio):
    async with studio() as user:
        await user.fill("w", "prefill", 1, 8, 0)
        await user.until(lambda: "prefill, 8 tokens" in user.screen)
        await user.settle()
        assert "vs previous" not in user.screen
        assert not any(note.new for note in user.workbench.graph.view.annotations.values())
