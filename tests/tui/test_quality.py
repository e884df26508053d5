"""A text in the TUI: KL in the header, formats stepped from the graph, and the sensitivity tint."""

import re

from rlx_studio.views.studies.quality import nats
from support.readers import PROSE, blocky_llama


async def test_stepping_a_box_changes_its_weights_and_the_kl(studio, tmp_path):
    (tmp_path / "text.txt").write_text(PROSE[:100])
    async with studio(blocky_llama(tmp_path / "model")) as user:
        await user.fill("T", "missing.txt")
        await user.until(lambda: "missing.txt" in str(user.app.screen.failure.content))
        await user.press("escape")
        await user.fill("T", "text.txt")
        await user.until(lambda: "top-1 100.0%" in user.screen)

        graph = user.workbench.graph
        graph.switch_to(1)
        await user.press("S")
        await user.settle()
        boxes = {box.name: box for box in graph.view.boxes}
        shares = {name: graph.view.annotations[box.id].share for name, box in boxes.items()}
        assert shares["down_proj"] > 0
        assert shares["glu"] is None
        assert "% of the estimated KL" in user.screen

        graph.view.focus()
        graph.view.select(boxes["down_proj"])
        await user.press("minus", "minus", "minus", "plus")
        await user.settle()
        assert dict(user.profile.mix.formats) == {"layer*/mlp/down_proj": "q8_0"}
        assert "weight q8_0[64,256]" in user.screen
        expected = user.workbench.session.quality("text.txt").result().kl.mean
        assert re.search(r"KL (\S+) · top-1", user.screen)[1] == nats(expected)


async def test_a_model_with_random_weights_takes_no_text(studio, tmp_path):
    (tmp_path / "text.txt").write_text(PROSE)
    async with studio(blocky_llama(tmp_path / "model") / "config.json") as user:
        await user.fill("T", "text.txt")
        await user.until(lambda: "has random weights" in str(user.app.screen.failure.content))
