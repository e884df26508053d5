import threading
import tomllib

from rlx_studio.errors import NoAdapterError, StudioError
from rlx_studio.lab.session import Session


def statuses(user, class_id):
    return {d.status for d in user.compilation.decisions if d.class_id == class_id}


async def test_toggle_recompile_measure_and_export(studio, tmp_path):
    async with studio(backend="wgpu") as user:
        loop = user.workbench.controller.loop
        before, fused = loop.measurement, user.compilation
        assert before.adapter.backend == "wgpu"
        assert before.change is None
        assert "fired" in statuses(user, "add_norm")
        assert "attn_residual+post_norm" in user.screen
        assert ("CPU times" in user.screen) == before.adapter.target.software

        await user.find_class("AddNorm")
        await user.press("space")
        await user.settle()
        after = loop.measurement
        assert statuses(user, "add_norm") == {"off"}
        (row,) = (x for x in user.screen.splitlines() if "attn_residual+post_norm" in x)
        assert "gone" in row
        assert after is not before and not after.provisional and after.accuracy.passed
        assert len(after.launch_ms) == len(user.compilation.program.launches)
        assert sum(after.launch_ms) > 0
        assert [launch.name for launch in fused.program.launches] != [
            launch.name for launch in user.compilation.program.launches
        ]
        for shown in ("[ ] AddNorm", "llama32_decode*", "vs previous", "99%", "✓ within"):
            assert shown in user.screen

        await user.press("4", "4")
        assert "@compute" in "\n".join(user.workbench.dumps.source.lines)

        await user.press("e")
        assert "AddNorm off" in user.screen and "llama32.rlx.toml" in user.screen
        await user.press("enter")
        await user.settle()
        exported = tomllib.loads((tmp_path / "llama.rlx.toml").read_text())
        assert exported["studio"]["classes"] == {"add_norm": False}
        await user.press("q")
        assert user.app.return_code == 0


async def test_the_newest_edit_wins_and_old_figures_are_marked(studio, monkeypatch):
    async with studio() as user:
        gate, compile = threading.Event(), Session.compile
        monkeypatch.setattr(
            Session, "compile", lambda *args, **kw: gate.wait(60) and compile(*args, **kw)
        )
        await user.find_class("AddNorm")
        await user.press("space", "space", "space")
        await user.find_class("MergedQkv")
        await user.press("space")
        assert "[ ] MergedQkv" in user.screen and "compiling" in user.screen
        assert user.workbench.controller.loop.measurement_is_stale
        await user.until(lambda: user.workbench.kernels.stale)  # Only after a grace period.
        await user.until(lambda: user.workbench.dumps.styles.opacity < 1)
        gate.set()
        await user.settle()
        assert user.workbench.dumps.styles.opacity == 1
        assert statuses(user, "add_norm") == statuses(user, "merged_qkv") == {"off"}
        assert not user.workbench.controller.loop.measurement_is_stale

        latest = user.compilation
        await user.press("u")
        await user.settle()
        assert statuses(user, "merged_qkv") == {"fired"}
        await user.press("U")
        await user.settle()
        assert user.compilation is latest


async def test_a_change_is_measured_against_the_previous_or_the_pinned(studio, monkeypatch):
    baselines, measurements = [], Session.measurements

    def watched(session, compilation, baseline=None):
        baselines.append(baseline and baseline.profile)
        return measurements(session, compilation, baseline)

    monkeypatch.setattr(Session, "measurements", watched)
    async with studio() as user:
        start = user.workbench.session.profile
        await user.find_class("AddNorm")
        await user.press("space")
        await user.settle()
        assert baselines[-1] == start
        await user.press("b", "u")
        await user.find_class("MergedQkv")
        await user.press("space")
        await user.settle()
        assert baselines[-1] == start.with_class("AddNorm", False)
        assert user.compilation.profile == start.with_class("MergedQkv", False)
        assert "vs pinned" in user.screen


async def test_a_failure_is_shown_and_keeps_the_edits(studio, monkeypatch):
    def dead(*_):
        raise StudioError("the device's process died [/signal 6]")
        yield

    async with studio() as user:
        with monkeypatch.context() as patch:
            patch.setattr(Session, "measurements", dead)
            await user.find_class("AddNorm")
            await user.press("space")
            await user.settle()
        assert "the device's process died [/signal 6]" in user.screen
        assert "[ ] AddNorm" in user.screen
        assert user.workbench.controller.loop.measurement_is_stale
        await user.press("r")
        await user.settle()
        assert "died" not in user.screen
        assert not user.workbench.controller.loop.measurement_is_stale


async def test_the_graph_comes_before_the_device_and_numpy_stands_in(studio, monkeypatch):
    gate, adapter = threading.Event(), Session.adapter

    def missing(_):
        gate.wait(60)
        monkeypatch.setattr(Session, "adapter", adapter)
        raise NoAdapterError("no adapter; try the doctor")

    monkeypatch.setattr(Session, "adapter", property(missing))
    async with studio(backend="wgpu", settled=False) as user:
        await user.until(lambda: user.workbench.graph.view.drawing)
        assert "input_norm" in user.screen and "opening the device" in user.screen
        gate.set()
        await user.settle()
        assert "no adapter; try the doctor" in user.screen
        assert user.workbench.controller.loop.measurement.adapter.backend == "numpy"
