import shutil

import pytest

from rlx_studio.profile.compile_profile import CompileProfile
from rlx_studio.profile.fields import FIELDS
from support.oracle import CASES

GLU = "gate_proj|up_proj+act+glu"


def linked_kernels(workbench):
    return {workbench.kernels.kernels[index].name for index in workbench.kernels.list.linked}


def linked_classes(workbench):
    return {
        workbench.switches.list.rows[index].key.name for index in workbench.switches.list.linked
    }


def linked_boxes(workbench):
    view = workbench.graph.view
    return {box.name for box in view.drawing.picture.boxes if box.id in view.linked}


def source_title(workbench):
    """The tab is filled only when it is opened."""
    workbench.dumps.switch_to(1)
    workbench.dumps.switch_to(0)
    return workbench.dumps.source.lines[0]


async def test_one_selection_links_the_panes(studio):
    async with studio() as user:
        workbench = user.workbench
        await user.find_class("MergedGateUp")
        assert linked_boxes(workbench) == {"mlp"}
        assert linked_kernels(workbench) == {GLU}
        assert workbench.dumps.fusion.list.row.key[0] == "merged_gate_up"
        assert source_title(workbench) == "// gate_proj|up_proj+act+glu"

        await user.press("2", "up")
        assert workbench.graph.view.cursor.name == "post_norm"
        assert linked_kernels(workbench) == {"attn_residual+post_norm"}
        assert "AddNorm" in linked_classes(workbench) and "MergedGateUp" not in linked_classes(
            workbench
        )

        await user.press("2", "2")
        await user.settle()
        assert workbench.graph.view.cursor.name == "attn_residual+post_norm"

        await user.find_class("GluActMul")
        assert linked_boxes(workbench) == {GLU}

        await user.press("3", "end")
        assert linked_boxes(workbench) == {"lm_head", "logits"}
        assert source_title(workbench) == "// lm_head"

        await user.press("4", "4", "4")
        assert workbench.dumps.memory.list.row.key[0] == "final_norm"
        await user.press("up", "up", "up")
        assert workbench.dumps.memory.list.row.key[0] == "mlp/glu"
        assert linked_kernels(workbench) == linked_boxes(workbench) == {GLU, "down_proj"}
        assert f"alive from {GLU} to down_proj" in user.screen


async def test_the_mouse_reaches_tabs_boxes_wires_and_switches(studio):
    async with studio(size=(160, 54)) as user:
        view = user.workbench.graph.view
        await user.click("Fused")
        await user.click("matmul ×3")
        assert user.workbench.kernels.list.row.key.startswith("q_proj|k_proj|v_proj")
        await user.click("▼")
        assert view.cursor.name == "input_ids"
        await user.click("▼")
        assert view.cursor.name == "embed+input_norm"
        await user.click("gather, rms_norm", times=2)
        assert "esc close" in user.screen and "✓ EmbedNorm" in user.screen
        await user.press("escape")

        await user.click("[x] MergedQkv", right=6)
        assert user.profile.is_on("merged_qkv") and linked_classes(user.workbench) == {"MergedQkv"}
        await user.click("[x] MergedQkv", right=1)
        assert not user.profile.is_on("merged_qkv")
        changed = {box.name for box in view.boxes if view.annotations[box.id].new}
        assert "v_proj+v_cache" in changed and "o_proj" not in changed and "╚new═" in user.screen


@pytest.mark.slow
async def test_every_field_has_a_control_and_undo_takes_back_the_last(studio):
    async with studio() as user:
        start = user.workbench.session.profile
        await user.press("u")
        await user.press("1", *["down", "space"] * len(FIELDS))
        await user.settle()
        assert user.workbench.controller.loop.failure == ""
        assert all(user.compilation.profile.get(f.key) != start.get(f.key) for f in FIELDS)
        await user.press("u")
        assert user.workbench.session.profile.get(FIELDS[-1].key) == start.get(FIELDS[-1].key)
        assert user.workbench.session.profile.get(FIELDS[-2].key) != start.get(FIELDS[-2].key)


async def test_a_preset_or_a_value_is_chosen_from_a_list(studio):
    async with studio() as user:
        await user.press("1", "enter", "end", "enter")
        assert user.workbench.session.profile == CompileProfile.preset("llada2_diffusion")
        await user.press("down", "down", "enter", "down", "enter")
        assert user.workbench.session.profile.get("fusion.target") == "cpu"
        assert "llada2_diffusion*" in user.screen


async def test_classes_without_a_site_are_folded_away_but_found(studio):
    async with studio() as user:
        await user.press("end")
        assert "no site here" in user.screen and "MatMulBiasGelu" not in user.screen
        await user.press("slash", *"biasgelu")
        assert "MatMulBiasGelu" in user.screen and "[x] AddNorm" not in user.screen
        await user.press(*"zz", "enter", "space")
        assert "no class matches" in user.screen
        assert not user.workbench.session.history.can_undo


async def test_nothing_is_overwritten_or_lost_unasked(studio, tmp_path):
    kept = tmp_path / "kept.rlx.toml"
    kept.write_text("# mine\n")
    async with studio() as user:
        await user.find_class("AddNorm")
        await user.press("space", "q")
        assert "unexported changes" in user.screen
        await user.press("n")

        await user.fill("e", tmp_path / "missing" / "a.rlx.toml")
        await user.until(lambda: "cannot write" in user.screen)
        await user.press("escape")
        await user.fill("e", kept)
        await user.press("n")
        assert kept.read_text() == "# mine\n"
        assert user.workbench.session.history.unexported

        await user.press("enter", "y")
        await user.settle()
        assert not CompileProfile.from_toml_path(kept).is_on("add_norm")
        assert not user.workbench.session.history.unexported


@pytest.mark.parametrize("opened_from_it", [False, True])
@pytest.mark.slow
async def test_a_profile_whose_file_was_overwritten_is_unexported(studio, tmp_path, opened_from_it):
    file = tmp_path / "a.rlx.toml"
    CompileProfile().with_class("add_norm", False).save(file)
    async with studio(profile=file if opened_from_it else None) as user:
        await user.find_class("AddNorm")
        for _ in range(1 if opened_from_it else 2):
            await user.press("space")
            await user.fill("e", file)
            await user.press("y")
            await user.settle()
        assert not user.workbench.session.history.unexported
        await user.press("u")
        assert user.workbench.session.history.current.title == "a.rlx.toml*"
        await user.press("q")
        assert "unexported changes" in user.screen


@pytest.mark.filterwarnings("ignore::UserWarning")
async def test_what_has_no_effect_in_a_profile_is_said(studio):
    text = "fusion.skp = true\n[studio.sites.add_norm]\nnowhere = false"
    async with studio(profile=CompileProfile.from_toml_str(text)) as user:
        assert "AddNorm at nowhere names no site" in user.screen
        assert any("fusion.skp is ignored" in x.message for x in user.app._notifications)


async def test_weights_that_are_saved_again_are_reloaded(studio, tmp_path):
    folder = shutil.copytree(CASES / "llama", tmp_path / "llama")
    async with studio(folder) as user:
        before, file = user.compilation, folder / "model.safetensors"
        file.write_bytes(file.read_bytes())
        await user.until(lambda: user.compilation is not before)
        await user.settle()
        assert (
            user.workbench.controller.loop.fresh_measurement
            and not user.workbench.controller.loop.failure
        )


async def test_a_small_terminal_reaches_every_tab_and_saves_the_shown_stage(studio, tmp_path):
    async with studio(size=(80, 24)) as user:
        tour = [
            ("1", "assert_clean"),
            ("tab", "input_ids"),
            ("2", "input_ids"),
            ("2", "embed+input_norm"),
            ("tab", "µs each"),
            ("tab", "superseded"),
            ("4", "grid"),
            ("4", "peak"),
            ("4", "family"),
            ("question_mark", "pin this profile"),
        ]
        for key, shown in tour:
            await user.press(key)
            await user.settle()
            assert shown in user.screen, key
        await user.press("escape", "s", "enter")
        await user.settle()
        assert "AddNorm" in (tmp_path / "llama.fusion.svg").read_text()
