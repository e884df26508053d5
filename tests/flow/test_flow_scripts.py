"""Flows as models: scripts, and dimensions that bind to a workload."""

import json
import os
import sys
from contextlib import suppress
from textwrap import dedent

import numpy as np
import pytest

from rlx_studio import Dynamic, ModelFlow, Session, Shape, StudioError
from rlx_studio.cli import main
from rlx_studio.files import bundled
from rlx_studio.ir.leaves import Input
from rlx_studio.models.open import open_model
from rlx_studio.models.readers.flow import open_flow

HEADER = """\
from rlx_studio import *
def start(): return ModelFlow("m").input("x", Shape([1, Dynamic.SEQ, 2]))
"""
X = np.arange(6.0).reshape(1, 3, 2)


@pytest.fixture
def write(tmp_path):
    """Every version of a file has the same time, as edits within one second appear to."""

    def write(body, name="model.py", header=HEADER):
        file = tmp_path / name
        file.parent.mkdir(exist_ok=True)
        file.write_text(header + dedent(body).lstrip("\n"))
        os.utime(file, (1e9, 1e9))
        return file

    return write


def run(source, **options):
    with Session(source, **{"backend": "numpy", "isolate": False, **options}) as session:
        return session.run({"x": X})["output"]


def input_shapes(model, **request):
    nodes = model.graph(model.workload(**request)).nodes
    return [node.shape for node in nodes if isinstance(node.op, Input)]


@pytest.mark.parametrize(
    ("body", "suffix"),
    [
        ("flow = start().custom(lambda _, x: x * 2)", ""),
        ("def flow(): return start().custom(lambda _, x: x * 2)", ""),
        ("only = start().custom(lambda _, x: x * 2)", ""),
        ("flow = start()\ndef twice(): return start().custom(lambda _, x: x * 2)", ":twice"),
        ("flow = start().custom(lambda _, x: x * 2).build(seq=3)", ""),
        ("class R:\n def assemble(self): return start().custom(lambda _, x: x * 2)", ":R"),
    ],
)
def test_a_script_gives_its_flow(write, body, suffix):
    np.testing.assert_equal(run(f"{write(body)}{suffix}"), 2 * X)


def test_opening_again_sees_edits_to_the_script_and_to_its_modules(write, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    body = """
        from parts import early
        def stage(emit, x):
            import late
            return x * early.A + late.B + {}
        flow = start().custom(stage)
    """
    for a, b, c in ((2, 3, 4), (5, 6, 7)):
        write(f"A = {a}", "parts/early.py", header="")
        write(f"B = {b}", "late.py", header="")
        script = write(body.format(c))
        np.testing.assert_equal(run(script), X * a + b + c)
    assert open_model(script).watched == script
    assert not {"parts", "late"} & sys.modules.keys() and str(script.parent) not in sys.path


def test_weights_that_a_script_defines_reach_the_worker(write):
    script = write("""
        import numpy as np
        from rlx_studio.ir.weights import Weight
        class Threes(Weight):
            def load(self): return np.full(self.shape, 3.0)
        class Source(WeightSource):
            def take(self, key, transpose): return [1, 2], [2]
            def weight(self, key, shape):
                return Threes(key, shape) if key == "lazy" else super().weight(key, shape)
        flow = start().with_weights(Source())
        flow.custom(lambda emit, x: x * emit.load_param("taken") + emit.load_param("lazy"))
    """)
    np.testing.assert_equal(run(script, isolate=True), X * [1, 2] + 3)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("flow = (", ", line 3: SyntaxError: '(' was never closed"),
        ("\n\nimport absent", ", line 3: ModuleNotFoundError: No module named 'absent'"),
        ("raise SystemExit(4)", ", line 3: SystemExit: 4"),
        ("def flow():\n  return 1 / 0", ", line 4: ZeroDivisionError: division by zero"),
        ("def f(emit, x):\n  return x.nope\nflow = start().custom(f)", ", line 4: AttributeError"),
        (
            "flow = (start()\n.rms_norm('a', 1)\n.linear('w', True)\n.rms_norm('b', 1))",
            ", line 5: the shape of 'w' is unknown",
        ),
        (
            "def f(i):\n  return LayerStack().residual_add().build()\n"
            "flow = start().repeat_layers(2, f)",
            ", line 4: residual_add needs an earlier residual_save",
        ),
        ("flow = 3", ": flow must give a ModelFlow, not int"),
        ("def flow(size): pass", ": flow must be callable with no arguments"),
        ("a, b = start(), start()", ": name one of a, b after the path"),
        ("del start", ": it must define 'flow'"),
    ],
)
def test_an_error_gives_the_file_the_line_and_the_cause(write, body, message):
    script = write(body)
    with pytest.raises(StudioError) as raised:
        run(script)
    assert str(raised.value).startswith(f"{script}{message}")


def test_a_misspelt_function_is_refused(write):
    with pytest.raises(StudioError, match="unknown function 'strat'; did you mean 'start'"):
        open_model(f"{write('')}:strat")


def test_what_a_script_prints_stays_out_of_json(write, capsys, monkeypatch):
    script = write("print('hello')\nflow = start().rms_norm('gain', 0.1)")
    line = ["inspect", str(script), "--stage", "kernels", "--backend", "numpy", "--json"]
    monkeypatch.setattr(sys, "argv", ["rlx-studio", *line])
    with suppress(SystemExit):
        main()
    out, err = capsys.readouterr()
    assert json.loads(out)["launches"] and "hello" in err


def test_dynamic_dimensions_follow_the_workload_or_the_arrays():
    flow = ModelFlow("m").input("x", Shape([Dynamic.BATCH, Dynamic.SEQ]))
    flow.input("past", Shape([Dynamic.PAST])).input("rest", Shape([Dynamic.ROWS, Dynamic.KEYS]))
    model = open_flow(flow)
    flow.input("too_late", Shape([1]))
    assert input_shapes(model) == [(1, 1), (128,), (1, 129)]
    assert input_shapes(model, phase="prefill", past=2) == [(1, 128), (2,), (128, 130)]
    assert input_shapes(model, batch=2, seq=3, past=4) == [(2, 3), (4,), (6, 7)]
    arrays = {"x": np.ones((2, 3)), "past": np.ones(4), "rest": np.ones((6, 7))}
    assert model.bind(arrays)[0] == model.workload(batch=2, seq=3, past=4)
    with pytest.raises(StudioError, match=r"'rest' has shape \[6, 8\], but .* needs \[6, 7\]"):
        model.bind(arrays | {"rest": np.ones((6, 8))})


def test_a_static_length_refuses_another(write):
    with pytest.raises(StudioError, match="make their lengths dynamic"):
        Session(write("flow = start()"), batch=2)


def test_the_last_token_must_be_in_the_sequence():
    model = open_flow(ModelFlow("m").input("x", Shape(X.shape)).gather_last_token_dynamic(1))
    with pytest.raises(StudioError, match="ids from 0 to 2"):
        model.bind({"x": X, "last_token_idx": np.array([3])})


@pytest.mark.parametrize(
    "script", sorted(bundled("sample_models").glob("*.py")), ids=lambda x: x.stem
)
def test_the_samples_run(script):
    with Session(script.stem, batch=2, seq=3, backend="numpy", isolate=False) as session:
        outputs = session.run()
    assert session.model.random_weights
    assert all(len(x) == 2 and 0.1 < x.std() < 10 for x in outputs.values())


def test_a_cached_flow_decodes_as_it_prefills():
    with Session("flow_llama", backend="numpy", isolate=False) as session:
        new = session.generate([5, 9, 2], 4).tokens
        logits = session.run({"input_ids": np.array([[5, 9, 2, *new[:-1]]])})["logits"]
    assert logits[0, 2:].argmax(-1).tolist() == new
