"""PyTorch modules, given to a `Session` or by a script, against PyTorch's own results."""

import json
from collections import OrderedDict

import numpy as np
import pytest

from rlx_studio import Session, StudioError
from rlx_studio.cli import main
from rlx_studio.views.graph.picture import graph_picture
from support.graphs import assert_close, statuses

pytestmark = pytest.mark.torch

SCRIPT = """
import torch

def small():
    torch.manual_seed(0)
    print("building")
    return torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.GELU()), torch.ones(2, 4)

def alone():
    return torch.nn.Linear(4, 3)
"""


@pytest.fixture
def torch():
    import torch

    torch.manual_seed(0)
    return torch


def opened(module, inputs, backend="numpy"):
    return Session(module, example_inputs=inputs, backend=backend, isolate=False)


def test_a_module_in_training_runs_as_in_eval_and_keeps_its_names(torch):
    layer = torch.nn.TransformerEncoderLayer(16, 2, 24, dropout=0.5, batch_first=True)
    module, x = torch.nn.TransformerEncoder(layer, 2), torch.randn(2, 5, 16)
    with opened(module, x, backend="wgpu") as session:
        assert all(part.training for part in module.modules())
        assert_close(session.run()["output"], module.eval()(x).detach().numpy())
        other = torch.randn(2, 5, 16)
        assert_close(session.run({"src": other.numpy()})["output"], module(other).detach().numpy())
        assert statuses(session.compile(), "flash_prefill") == ["fired"] * 2
        assert ("layer1", "linear2") in {(node.scope, node.role) for node in session.hir.nodes}


def test_keyword_inputs_and_nested_outputs_have_names(torch):
    class Gate(torch.nn.Module):
        def forward(self, x, gate, twice):
            return {"gated": x * gate * (1 + twice), "parts": (x.sum(-1), x.argmax(-1))}

    x, gate = torch.randn(2, 4), torch.randn(4)
    with opened(Gate(), {"x": x, "gate": gate, "twice": True}) as session:
        outputs = session.run()
    assert list(outputs) == ["gated", "parts_0", "parts_1"]
    assert_close(outputs["gated"], (2 * x * gate).numpy())
    np.testing.assert_array_equal(outputs["parts_1"], x.argmax(-1).numpy(), strict=True)


def test_a_convolution_keeps_its_name_and_a_global_pool_is_a_pool(torch):
    parts = {"conv": torch.nn.Conv2d(2, 4, 3, 2), "bn": torch.nn.BatchNorm2d(4)}
    module = torch.nn.Sequential(OrderedDict(**parts, pool=torch.nn.AdaptiveAvgPool2d(1))).eval()
    x = torch.randn(2, 2, 9, 7)
    with opened(module, x) as session:
        assert_close(session.run()["output"], module(x).detach().numpy())
        boxes = graph_picture(session.hir).boxes[1:-1]
    assert [(x.name, x.work) for x in boxes] == [
        ("conv", "conv 3×3 stride 2"),
        ("pool", "mean_pool 4×3"),
    ]


def test_an_export_is_reused_until_a_weight_or_the_code_changes(torch, capsys):
    module = torch.nn.Sequential(torch.nn.Linear(32, 32), torch.nn.LeakyReLU(0.1))
    x = torch.randn(2, 32)

    def exports():
        with opened(module, x) as session:
            assert_close(session.run()["output"], module(x).detach().numpy())
        return "Exporting Sequential to ONNX" in capsys.readouterr().err

    assert exports() and not exports()
    module[0].weight.data[3, 3] += 1
    assert exports()
    module[1].negative_slope = 0.5
    assert exports()


def test_what_cannot_be_exported_gets_one_message(torch):
    class Branching(torch.nn.Module):
        def forward(self, x):
            return x if x.sum() > 0 else -x

    with pytest.raises(StudioError, match=r"^tracing Branching failed: .*data-dependent[^\n]*$"):
        opened(Branching(), torch.ones(3))
    with pytest.raises(StudioError, match="Branching is a PyTorch module, so it needs example_in"):
        opened(Branching(), None)
    with pytest.raises(StudioError, match="example_inputs apply to a PyTorch module"):
        opened("tiny-llama", torch.ones(3))


def test_a_script_gives_a_module_and_its_inputs(torch, tmp_path, capsys):
    script = tmp_path / "net.py"
    script.write_text(SCRIPT)
    expected = torch.nn.functional.gelu(torch.nn.Linear(4, 3)(torch.ones(2, 4)))
    with Session(f"{script}:small", backend="numpy", isolate=False) as session:
        assert_close(session.run()["output"], expected.detach().numpy())
    assert main(["inspect", f"{script}:small", "--backend", "numpy", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)
    with pytest.raises(StudioError, match=r"alone must give \(module, example_inputs\)"):
        Session(f"{script}:alone", backend="numpy", isolate=False)
