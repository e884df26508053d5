import pytest

from rlx_studio.profile.compile_profile import CompileProfile
from rlx_studio.profile.fields import OWN_FIELDS
from rlx_studio.views.tables.timing import milliseconds


def statuses(user, class_id):
    return {d.site: d.status for d in user.compilation.decisions if d.class_id == class_id}


async def test_a_class_is_switched_at_a_site_or_in_a_phase(studio):
    async with studio() as user:
        await user.find_class("AddNorm")
        await user.press("4", "space")
        await user.settle()
        off = {site for site, status in statuses(user, "add_norm").items() if status == "off"}
        assert off == {"layer0/post_norm", "layer1/post_norm"}
        assert "fired" in statuses(user, "add_norm").values()
        assert "[x]*AddNorm" in user.screen and "* AddNorm off at" in user.screen

        await user.press("A", "1", "p")
        await user.settle()
        assert set(statuses(user, "add_norm").values()) == {"off"}
        assert user.profile.is_on("add_norm", "prefill")
        assert "AddNorm off in decode" in user.screen
        await user.press("space")
        assert user.profile == CompileProfile.llama32_decode()


async def test_one_key_applies_what_a_reason_proposes(studio):
    async with studio() as user:
        start = user.profile
        await user.find_class("MatMulResidual")
        assert "superseded: taken by AddNorm" in user.screen
        assert "A switches AddNorm off" in user.screen
        await user.press("A")
        await user.settle()
        assert set(statuses(user, "mat_mul_residual").values()) == {"fired"}

        await user.find_class("AddNorm")
        await user.press("enter", "A")
        assert user.profile == start and user.app.screen is user.workbench

        await user.press("1", *["down"] * 4, "space")
        await user.settle()
        await user.press("4", "end")
        assert "turned off by fusion.skip" in user.screen
        assert "A sets fusion.skip = false" in user.screen
        await user.press("A")
        assert user.profile == start

        dump = user.workbench.dumps.fusion
        await user.find_class("NormWeight")
        await user.press("space")
        await user.settle()
        await user.press("4", "f")
        shown = {row.key[0] for row in dump.list.rows}
        assert shown == {x.class_id for x in user.compilation.decisions if x.status == "blocked"}
        assert "blocked: needs NormWeight" in user.screen
        await user.press("enter")
        assert "─ blocked ─" in user.screen
        await user.press("escape", "A")
        assert user.profile == start


async def test_prerequisites_are_offered(studio):
    async with studio() as user:
        await user.find_class("AddNorm")
        await user.press("space")
        await user.find_class("GemvNormEpilogue")
        assert "GemvNormEpilogue (substitute)" in user.screen
        before = user.profile
        await user.press("space")
        assert "Switch AddNorm on too?" in user.screen
        await user.press("escape")
        assert user.profile == before
        await user.press("space", "n")
        await user.settle()
        assert set(statuses(user, "gemv_norm_epilogue").values()) == {"blocked"}
        await user.press("u", "space", "y")
        assert user.profile == before.with_class_and_needs("GemvNormEpilogue")


async def test_an_exemplar_opens_over_the_model_and_its_edits(studio):
    async with studio() as user:
        await user.find_class("AddNorm")
        await user.press("space")
        edited = user.profile
        await user.find_class("ConvBatchNormRelu")
        assert "Upstream's constant: 1.4×" in user.screen and "No site here" in user.screen
        await user.press("x")
        await user.until(lambda: "exemplar:ConvBatchNormRelu" in user.screen)
        await user.settle()
        assert "fired" in statuses(user, "conv_batch_norm_relu").values()
        assert user.workbench.controller.loop.measurement.accuracy.passed
        await user.press("space")
        await user.settle()
        assert set(statuses(user, "conv_batch_norm_relu").values()) == {"off"}
        await user.press("q")
        assert "unexported changes" in user.screen
        await user.press("n", "escape")
        assert user.profile == edited and "llama32_decode*" in user.screen


@pytest.mark.slow
async def test_studios_own_fields_have_controls_that_keep_to_their_limits(studio):
    async with studio() as user:
        await user.press("1", "end", "left")
        assert not user.workbench.session.history.can_undo
        await user.press("up", "enter", "7", "enter")
        await user.until(lambda: "must be a number from 0.001 to 1, not '7'" in user.screen)
        await user.press("backspace", ".", "5", "enter")
        await user.settle()
        await user.press("left")
        assert user.profile.sampling.top_p == 0.45
        await user.press("down", "space", "up", *["up", "space"] * (len(OWN_FIELDS) - 2))
        await user.settle()
        assert all(user.compilation.profile.get(f.key) != f.default for f in OWN_FIELDS)
        await user.press("home", "down")
        assert "Upstream: Affects three block" in user.screen


async def test_redo_history_and_the_pin_know_what_was_tried(studio):
    async with studio() as user:
        await user.find_class("AddNorm")
        await user.press("b", "space")
        await user.settle()
        first, timed = user.profile, user.workbench.controller.loop.measurement.step_ms
        await user.find_class("MergedQkv")
        assert user.workbench.session.history.step_ms[first] == timed
        await user.press("space", "u", "u", "U", "U")
        assert "Since the pin: AddNorm off, MergedQkv off" in user.screen
        await user.press("H")
        assert f"{milliseconds(timed)} " in next(
            row for row in user.screen.splitlines() if "llama32_decode AddNorm off  " in row
        )
        assert "llama32_decode AddNorm off, MergedQkv off" in user.screen
        await user.press("up", "enter")
        assert user.profile == first and not user.workbench.session.history.can_redo


async def test_a_toggle_is_compiled_once_while_the_cursor_rests_on_it(studio, monkeypatch):
    async with studio() as user:
        start, compiled = user.profile, []
        session, compile_profile = user.workbench.session, user.workbench.session.compile
        monkeypatch.setattr(session, "compile", lambda x: compiled.append(x) or compile_profile(x))
        await user.find_class("AddNorm")
        await user.settle()
        flipped = start.with_class("AddNorm", False)
        assert flipped in compiled
        assert user.profile == user.compilation.profile == start

        await user.press("space")
        await user.settle()
        assert user.compilation.profile == flipped
        assert compiled.count(flipped) == 1
