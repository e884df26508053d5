from dataclasses import replace

from rlx_studio.lab.context import Context
from rlx_studio.lab.measurement import Change
from rlx_studio.lab.session import Session
from rlx_studio.lab.studies.study import Progress, Study
from rlx_studio.lab.tuning.tuner import Tuning
from rlx_studio.profile.evidence import Evidence


async def test_gains_appear_beside_the_switches_and_age_with_an_edit(studio, monkeypatch, tmp_path):
    monkeypatch.setattr(Context, "compare", lambda *_: (1.5, Change(2.0, -0.5, -0.6, -0.4)))
    async with studio("exemplar:AddRelu") as user:
        await user.find_class("AddRelu")
        await user.press("a")
        await user.settle()
        assert "+25%" in next(row for row in user.screen.splitlines() if "] AddRelu" in row)
        for shown in ("Measured gain: +0.500 ms", "Upstream's constant: 1.8×", "-bound: floor"):
            assert shown in user.screen
        await user.press("R", "enter")
        await user.settle()
        assert "+0.500 ms" in (tmp_path / "exemplar_AddRelu.html").read_text()

        await user.press("space")
        await user.settle()
        assert "ablate, of another profile" in user.screen
        await user.press("v")
        await user.settle()
        assert "verify: error" in user.screen
        await user.press("i")
        assert "output" in user.screen and "✓ within" in user.screen


async def test_a_toggle_is_measured_during_a_tune_and_outlives_its_winner(studio, monkeypatch):
    def tune(session, budget, max_error):
        winner = session.profile.with_setting("passes.dce", not session.profile.passes.dce)
        winner = replace(winner, evidence=Evidence("m", "numpy", "cpu", {}))

        def until_stopped(stop):
            while not stop.wait(0.05):
                yield Progress(0.5, f"racing for {budget:g} s")
            return Tuning(winner, True, ("dce",), 1, False, 1)

        return Study(until_stopped)

    monkeypatch.setattr(Session, "tune", tune)
    async with studio("exemplar:AddRelu") as user:
        loop = user.workbench.controller.loop
        await user.fill("t", 7)
        await user.until(lambda: "50% racing for 7 s · t stops" in user.screen)
        await user.find_class("AddRelu")
        await user.press("space")
        edited = user.profile
        await user.until(lambda: loop.analysis and user.compilation.profile == edited)
        assert loop.measurement.change and user.workbench.controller.studies.running
        await user.press("t")
        await user.settle()
        assert user.profile == edited
        assert [tried.passes.dce for tried in user.workbench.session.history.tried] == [
            True,
            True,
            False,
        ]

        await user.fill("t")
        await user.until(lambda: user.workbench.controller.studies.running)
        await user.press("t")
        await user.settle()
        assert user.compilation.profile == edited.with_setting("passes.dce", False)
        assert user.profile.evidence and user.workbench.session.history.unexported
