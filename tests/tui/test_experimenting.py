"""Kernel edits, joins, cuts and plug-ins, by real keys."""

import re
import shlex
import sys
from pathlib import Path

import pytest

from rlx_studio import CompileProfile, plugin
from support.experiments import REWRITE, WRONG_REWRITE, line_of, projection


async def select_kernel(user, name):
    await user.press("3")
    while user.workbench.kernels.current.name != name:
        await user.press("down")


async def select_box(user, name):
    await user.press("slash")
    user.app.focused.value = name
    await user.press("enter", "escape")


def launch_names(user):
    return [launch.name for launch in user.compilation.program.launches]


def checked(user):
    loop = user.workbench.controller.loop
    current = loop.compiled.compilation.profile == user.profile and not loop.activity
    return current and loop.fresh_measurement and loop.fresh_measurement.accuracy


@pytest.mark.filterwarnings("ignore:the edit of")
async def test_a_kernel_is_edited_rightly_brokenly_wrongly_and_left_stale(studio, monkeypatch):
    for name in ("VISUAL", "EDITOR"):
        monkeypatch.delenv(name, raising=False)
    async with studio(backend="wgpu") as user:
        await select_kernel(user, "down_proj")
        await user.press("E")
        await user.until(lambda: "// kernel: down_proj" in user.screen)
        code = user.app.screen.code
        generated = code.text

        async def save(result):
            code.text = projection(generated, result)
            await user.press("ctrl+s")
            return code.text

        await save("sum")
        await user.until(lambda: "✓ within" in user.screen and "vs original" in user.screen)
        assert re.search(r"this kernel: [\d,.]+ µs ×2, was [\d,.]+ µs", user.screen)
        good = user.profile

        line = line_of(await save("no_such_name"), "no_such_name")
        await user.until(lambda: f"does not compile at line {line}" in user.screen)
        assert user.profile == good and code.cursor_location == (line - 1, 0)
        await user.press("escape")
        assert "does not compile" in user.screen
        await user.press("X", "enter")
        assert "does not compile" not in user.screen and user.profile == good
        await user.press("E")
        await user.until(lambda: "y[id.x] = sum;" in user.screen)
        code = user.app.screen.code

        await save("sum * 2")
        await user.until(lambda: "of a wrong result" in user.screen)
        await user.press("escape")
        assert "✎ down_proj" in user.screen
        strips = user.app.screen._compositor.render_strips()
        (row,) = (x for x in strips if "✎ down_proj" in x.text)
        assert any(part.style.strike for part in row)

        await user.press("u")
        assert user.profile == good
        await user.fill("w", "decode", 2)
        await user.until(lambda: "the edit of down_proj is stale" in user.screen)
        await user.press("X", "enter")
        assert not user.profile.experiments


@pytest.mark.slow
async def test_the_user_s_own_editor_is_run_and_its_file_watched(studio, monkeypatch):
    script = (
        "import sys; print('const unused = 1;', file=open(sys.argv[1], 'a'));"
        "open('path', 'w').write(sys.argv[1])"
    )
    monkeypatch.setenv("VISUAL", shlex.join([sys.executable, "-c", script]))
    async with studio(backend="wgpu") as user:
        await user.press("2", "2", "2")
        await user.settle()
        await user.press("E")
        assert [x.message for x in user.app._notifications] == ["No kernel computes this box."]
        await select_box(user, "down_proj")
        await user.press("E")
        await user.until(lambda: user.profile.kernel_edits)
        file = Path(Path("path").read_text())
        file.write_text(text := projection(file.read_text("utf-8")), "utf-8")
        await user.until(lambda: user.profile.kernel_edits[0].text == text and checked(user))
        assert checked(user).passed
        await user.fill("e", "out.toml")
        await user.until(Path("out.toml").exists)
        assert CompileProfile.from_toml_path("out.toml") == user.profile
        await user.fill("B", "bundle")
        await user.until(lambda: "Wrote bundle" in user.screen)
        assert text in [x.read_text("utf-8") for x in Path("bundle/kernels").iterdir()]
    assert not file.parent.exists()


@pytest.mark.filterwarnings("ignore:the join of")
async def test_boxes_are_joined_and_cut_or_the_reason_is_given(studio):
    async with studio() as user:
        await user.press("2")
        await select_box(user, "o_proj")
        await user.press("x")
        assert "●" in user.screen and "1 marked" in user.screen
        await select_box(user, "attn_residual")
        await user.press("J")
        await user.settle()
        assert launch_names(user).count("o_proj+attn_residual+post_norm") == 2
        rows = user.screen.splitlines()
        assert any("o_proj+attn_residual" in x and " new " in x for x in rows)
        assert sum(" gone " in x for x in rows) == 2

        await user.press("2", "2")
        await user.settle()
        await select_box(user, "gate_proj")
        await user.press("C")
        assert "mlp/gate_proj ✂ mlp/act" in user.screen
        await user.press("down", "enter")
        await user.settle()
        assert launch_names(user).count("act+glu") == 2
        assert "gate_proj" in user.workbench.graph.view.cursor.name

        before = launch_names(user)
        await select_box(user, "q_proj")
        await user.press("x")
        await select_box(user, "o_proj")
        await user.press("J")
        await user.settle()
        assert "is declined: attention runs between" in user.screen
        assert launch_names(user) == before


async def test_a_plug_in_is_switched_reloaded_and_named_by_verify(studio, tmp_path):
    (file := tmp_path / "mine.py").write_text(REWRITE.read_text("utf-8"))
    with plugin.load_plugins(file):
        async with studio() as user:
            await user.find_class("SiluByTanh")
            await user.press("space")
            await user.settle()
            assert "2/2" in next(x for x in user.screen.splitlines() if "[x] SiluByTanh" in x)
            assert checked(user).passed

            file.write_text("1 / 0\n")
            await user.until(lambda: "mine.py, line 1: ZeroDivisionError" in user.screen)
            file.write_text(WRONG_REWRITE)
            await user.until(lambda: checked(user) and not checked(user).passed)
            assert "ZeroDivisionError" not in user.screen
            await user.press("v")
            await user.until(lambda: "only SiluByTanh to fail" in user.screen)


async def test_a_small_screen_shows_the_answer_and_whole_names(studio):
    async with studio(size=(80, 24)) as user:
        await user.press("2", "2", "2")
        await user.settle()
        assert user.screen.count("▼") > 2
        await user.press("3")
        right = "".join(row[35:].partition("×")[0].strip("┃▸ ") for row in user.screen.splitlines())
        assert all(name in right for name in launch_names(user)[:7])
        await user.press("4")
        assert "✓" in user.screen.splitlines()[5]


async def test_a_class_of_the_whole_step_shapes_no_op(studio):
    async with studio() as user:
        await user.find_class("CudaGraphs")
        assert "CudaGraphs (substitute)  the whole step" in user.screen
        assert not user.compilation.program.launches[-1].classes
        assert not user.workbench.graph.view.linked and not user.workbench.kernels.list.linked
