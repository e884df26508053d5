import json
from pathlib import Path

from rlx_studio.tui.dialogs.base import FormDialog


async def test_the_bundle_key_writes_the_profile_as_it_stands(studio):
    Path("notes").mkdir()
    Path("notes/mine.txt").touch()
    async with studio() as user:
        await user.find_class("AddNorm")
        await user.press("space")
        await user.settle()
        await user.fill("B", "notes")
        await user.until(lambda: "is not a bundle" in user.screen)
        await user.press("escape")
        await user.until(lambda: not isinstance(user.app.screen, FormDialog))
        await user.fill("B", "out", "apple", 8)
        await user.until(lambda: "Wrote out for apple" in user.screen)
    assert "add_norm = false" in json.loads(Path("out/manifest.json").read_text())["profile"]


async def test_under_a_target_nothing_is_timed(studio):
    async with studio(target="apple") as user:
        assert "for apple" in user.screen and "not run here" in user.screen
        assert " ms" not in user.screen and "✗" not in user.screen
        assert any("enable subgroups;" in x.text for x in user.workbench.controller.loop.sources)
