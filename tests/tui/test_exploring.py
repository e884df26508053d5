from collections import Counter

from rlx_studio import ModelFlow, Shape


def names(user):
    return [box.name for box in user.workbench.graph.view.boxes]


async def test_the_graph_is_searched_followed_and_narrowed(studio):
    async with studio() as user:
        view, whole = user.workbench.graph.view, names(user)
        await user.press("2", "slash", *"norm", "enter")
        await user.press("n")
        assert view.cursor.name == "post_norm" and "3 matches" in user.screen
        assert user.workbench.kernels.list.row.key == "attn_residual+post_norm"
        await user.press("N", "escape", "f")
        await user.settle()
        assert view.cursor.name == "input_norm" and "neighbours only" in user.screen
        assert "v_proj" in names(user) and "o_proj" not in names(user)

        await user.press("]", "space")
        await user.settle()
        assert view.cursor.name == "+ self_attn" and "q_rope" not in names(user)
        await user.press("]", "enter")
        assert "runs in  attn_residual+post_norm" in user.screen
        assert "✓ AddNorm  layer0-1/post_norm" in user.screen
        assert "post_norm: in one launch, by AddNorm" in user.screen
        assert "+ self_attn: apart; " in user.screen
        await user.press("escape", "[", "space")
        await user.settle()
        assert names(user) == whole
        await user.press("slash", *"n/o_")
        assert view.cursor.name == "o_proj" and "1 match " in user.screen


async def test_a_long_graph_is_drawn_around_the_cursor_and_searched_whole(studio, monkeypatch):
    def chain(emit, x):
        for index in range(60):
            x = x.map("tanh", name=f"step{index}")
        return x

    monkeypatch.setattr("rlx_studio.views.graph.browsing.WINDOW", 12)
    flow = ModelFlow("long").input("x", Shape.batch_seq(1, 1, 4)).custom(chain).hidden_states()
    async with studio(flow) as user:
        view = user.workbench.graph.view
        assert names(user) == ["x", *(f"step{index}" for index in range(11))]
        await user.press("2", "slash", *"p41", "enter")
        await user.settle()
        assert "┃ step41 ┃" in user.screen and "box 43 of 62" in user.screen
        await user.press(*"]" * 8)
        await user.settle()
        assert "┃ step49 ┃" in user.screen and len(view.boxes) == 12
        await user.press("home")
        await user.settle()
        assert view.cursor.name == names(user)[0] == "x"
        await user.press("3", "home", "end")
        await user.settle()
        assert view.cursor.name in user.workbench.kernels.list.row.key.split("+")
        assert view.cursor in view.boxes and "x" not in names(user)


async def test_kernels_are_sorted_and_grouped(studio):
    async with studio() as user:
        tab = user.workbench.kernels
        await user.press("3", "o")
        times = [row.ms for row in tab.kernels]
        assert times == sorted(times, reverse=True) and tab.list.highlighted == 0
        await user.press("g")
        assert {row.name: len(row.launches) for row in tab.kernels}["AddNorm"] == 4
        await user.press("g")
        assert "layer*/self_attn" in user.screen
        assert sum(len(row.launches) for row in tab.kernels) == len(
            user.compilation.program.launches
        )
        await user.press("g")
        templates = Counter(source.template for source in user.workbench.controller.loop.sources)
        assert {row.name: len(row.launches) for row in tab.kernels} == templates


async def test_the_palette_offers_what_applies_and_runs_it(studio):
    async with studio() as user:
        app = user.app
        offered = {command.title for command in app.get_system_commands(app.screen)}
        assert "measure again" in offered and "undo" not in offered
        await user.press("ctrl+p", *"light")
        await user.settle()
        await user.press("enter")
        await user.until(lambda: not app.current_theme.dark)
        await user.press("d")
        assert app.current_theme.dark
