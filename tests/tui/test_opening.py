import json
from dataclasses import replace

import numpy as np

from rlx_studio.lab.session import Session
from support.onnx_text import write

SCRIPT = """\
from rlx_studio import ModelFlow, Shape

def stage(emit, x):
    return x.map("exp", name="first").map("neg", name={name})

flow = ModelFlow("mine").input("x", Shape.batch_seq(1, 2, 8)).custom(stage).hidden_states()
"""


async def test_a_script_is_recompiled_when_saved_and_an_error_loses_nothing(studio, tmp_path):
    script = tmp_path / "mine.py"
    script.write_text(SCRIPT.format(name="'before'"))
    async with studio(script) as user:
        await user.find_class("ElementwiseChains")
        await user.press("space")
        edited = user.profile

        script.write_text(SCRIPT.format(name="undefined"))
        await user.until(lambda: "mine.py, line 4: NameError" in user.screen)
        assert " before " in user.screen

        script.write_text(SCRIPT.format(name="'after'"))
        await user.until(lambda: " after " in user.screen)
        await user.settle()
        assert "NameError" not in user.screen and "before" not in user.screen
        assert [launch.name for launch in user.compilation.program.launches] == ["first", "after"]
        assert user.compilation.profile == edited
        await user.press("4", "4", "4", "4")
        assert "Only a decoder" in user.screen


async def test_a_graph_that_cannot_be_compiled_is_still_drawn(studio, tmp_path):
    shape = {"dims": [{"Static": 2}, {"Static": 8}], "dtype": "F32"}
    ops = [({"Input": {"name": "x"}}, []), ({"Fft": {"inverse": False}}, [0])]
    nodes = [{"id": i, "op": op, "inputs": x, "shape": shape} for i, (op, x) in enumerate(ops)]
    (tmp_path / "g.json").write_text(json.dumps({"name": "g", "nodes": nodes, "outputs": [1]}))
    async with studio(tmp_path / "g.json") as user:
        assert "cannot run Fft" in user.screen
        assert "Fft" in str(user.workbench.graph.view.drawing)
        await user.press("2", "down", "enter")
        assert "f32[2,8]" in user.screen
        await user.press("escape", "s", "enter")
        await user.settle()
        assert ">Fft<" in (tmp_path / "g.hir.svg").read_text()


async def test_an_estimate_says_so(studio, monkeypatch):
    measurements = Session.measurements

    def estimated(*arguments):
        *_, settled = measurements(*arguments, verify=False)
        yield replace(settled, estimated=True)

    monkeypatch.setattr(Session, "measurements", estimated)
    async with studio() as user:
        assert "estimate: too big" in user.screen and "not compared or checked" in user.screen
        assert not user.workbench.session.history.step_ms


async def test_an_onnx_file_takes_dims_shapes_and_inputs(studio, tmp_path):
    path = write(tmp_path / "m.onnx", "y = Neg(x)", "float[rows, columns] x")
    np.savez(tmp_path / "in.npz", x=np.ones((6, 7), np.float32))
    sizes = {"[2, 3]": ["rows=2 columns=3"], "[4, 5]": ["", "x=4,5"], "[6, 7]": ["", "", "in.npz"]}
    async with studio(path) as user:
        for shape, entries in sizes.items():
            await user.fill("w", "prefill", 1, "", "", *entries)
            await user.settle()
            assert f"x {shape}" in user.screen


async def test_the_step_and_the_model_change_without_leaving(studio):
    async with studio() as user:
        await user.fill("w", "prefill", 1, "many")
        await user.until(lambda: "seq must be a whole number, not 'many'" in user.screen)
        await user.press("escape")
        await user.fill("w", "prefill", 2, 5)
        await user.settle()
        assert "prefill, batch 2, 5 tokens · llama32_prefill" in user.screen
        assert ("input_ids", (2, 5)) in {
            (x.name, x.type.shape) for x in user.compilation.program.buffers
        }
        assert user.workbench.controller.loop.measurement.accuracy.passed

        await user.find_class("AddNorm")
        await user.press("space")
        edited, first = user.profile, user.workbench.session
        await user.fill("m", "", "numpy")
        await user.until(lambda: user.workbench.session is not first)
        await user.settle()
        assert user.compilation.profile == edited and "batch 2, 5 tokens" in user.screen

        await user.fill("m", "./missing")
        await user.until(lambda: "missing" in str(user.app.screen.failure.content))
        await user.press("escape")
        await user.fill("m", "exemplar:AddRelu")
        await user.until(lambda: "unexported changes" in user.screen)
        await user.press("y")
        await user.settle()
        assert "add_relu" in user.compilation.program.launches[0].classes
