"""Unexported edits are on disk until they are exported or given up, and come back after a crash."""

import pytest

from rlx_studio import CompileProfile
from rlx_studio.tui.main import GuardedApp
from rlx_studio.tui.state.autosave_store import FOLDER_VARIABLE, Draft

MODEL = "exemplar:GemmBias"
EDITED = CompileProfile().with_class("GemmBias", False)


@pytest.fixture(autouse=True)
def drafts(monkeypatch, tmp_path):
    monkeypatch.setenv(FOLDER_VARIABLE, str(tmp_path / "drafts"))
    return lambda: [CompileProfile.from_toml_path(x) for x in tmp_path.glob("drafts/*.toml")]


def left_behind(profile=EDITED, model=MODEL):
    draft = Draft.new(model)
    draft.write(profile)
    draft.release()
    return draft


async def test_a_crash_s_edits_are_offered_restored_and_kept_until_exported(studio, drafts):
    left_behind()
    async with studio(MODEL, settled=False, app=GuardedApp) as user:
        await user.until(lambda: "GemmBias off" in user.screen)
        await user.press("y")
        assert user.profile == EDITED and drafts() == [EDITED]
        await user.press("u")
        await user.until(lambda: drafts() == [])
        user.workbench.action_redo()
        await user.until(lambda: drafts() == [EDITED])
        await user.fill("e", "out.rlx.toml")
        await user.until(lambda: drafts() == [])


async def test_no_deletes_escape_keeps_and_a_damaged_draft_is_named(studio, drafts):
    kept = CompileProfile().with_class("Rope", False)
    left_behind(kept), left_behind(), left_behind().path.write_text("[fusion")
    answers = {"damaged": "y", "GemmBias off": "n", "Rope off": "escape"}
    async with studio(MODEL, settled=False, app=GuardedApp) as user:
        while answers:
            await user.until(lambda: any(x in user.screen for x in answers))
            await user.press(answers.pop(next(x for x in answers if x in user.screen)))
        await user.settle()
        assert drafts() == [kept] and not user.workbench.session.history.unexported


def test_a_draft_is_offered_to_one_instance_and_only_once_its_own_has_gone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.onnx").touch()
    running = Draft.new("model.onnx")
    running.write(EDITED)
    left_behind(model="another")
    elsewhere = str(tmp_path / "model.onnx")
    assert list(Draft.orphans(elsewhere)) == []
    running.release()
    (claimed,) = Draft.orphans(elsewhere)
    assert claimed.read() == EDITED and list(Draft.orphans(elsewhere)) == []
