"""An untrained `nn.TransformerEncoder`, exported with `dynamo=False`. Its layers start out with
equal weights, so the exporter stores one set and copies it at the top of the graph."""

from pathlib import Path

import numpy as np
import pytest

from rlx_studio import Session
from rlx_studio.views.graph.picture import STAGES, stage_picture
from support.graphs import assert_close

CASE = Path(__file__).parent / "cases/torch_encoder"


@pytest.fixture(scope="module")
def session():
    with Session(str(CASE / "model.onnx"), backend="numpy", isolate=False) as opened:
        yield opened


def test_it_gives_what_pytorch_does(session):
    outputs = session.run(dict(np.load(CASE / "inputs.npz")))
    for name, expected in np.load(CASE / "expected.npz").items():
        assert_close(outputs[name], expected)


def test_its_layers_are_numbered_as_they_run(session):
    scopes = [x.scope.split("/")[0] for x in session.hir.nodes if x.op.label == "softmax"]
    assert list(dict.fromkeys(scopes)) == ["layer0", "layer1", "layer2"]


@pytest.mark.parametrize("stage", STAGES)
def test_it_is_drawn_without_a_cycle(session, stage):
    drawn = set()
    for box in stage_picture(session.compile(), stage).boxes:
        assert drawn.issuperset(edge.source for edge in box.inputs)
        drawn.add(box.id)
