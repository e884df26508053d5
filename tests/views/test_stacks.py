"""An encoder and a decoder that each count their own layers, and the boxes of an export."""

import pytest

from rlx_studio.compiler.pipeline import compile_graph
from rlx_studio.ir.target import Target
from rlx_studio.views.graph.gathering import gathered
from rlx_studio.views.graph.picture import STAGES, graph_picture, stage_picture
from support.graphs import Sketch, assert_close, profile


def translator(s, depth):
    """Each decoder layer projects the encoder's result twice. NumPy computes it alongside."""

    def linear(pair, name):
        weight, values = s.weight(8, 8)
        return pair[0].matmul(weight, name=name), pair[1] @ values.T

    memory = s.random(3, 8)
    for layer in range(depth):
        with s.scope(f"encoder/layer{layer}"):
            memory = linear(memory, "fc")
    with s.scope("encoder"):
        memory = memory[0].map("abs", name="norm"), abs(memory[1])
    x = s.random(3, 8)
    for layer in range(depth):
        with s.scope(f"decoder/layer{layer}"):
            k, v, q = linear(memory, "k"), linear(memory, "v"), linear(x, "q")
            x = k[0] - v[0] + q[0], k[1] - v[1] + q[1]
    return x


def test_deep_stacks_compute_every_layer_and_merge_within_each():
    s = Sketch()
    y, expected = translator(s, depth=9)
    compilation = s.compile(y)
    assert_close(s.run(compilation, backend="numpy")[0], expected)
    merged = [(x.scope, x.status) for x in compilation.decisions if x.class_id == "merged_qkv"]
    assert merged == [(f"decoder/layer{layer}", "fired") for layer in range(9)]


@pytest.mark.parametrize("stage", STAGES)
def test_each_stack_is_folded_and_an_edge_joins_them(stage):
    s = Sketch()
    graph = s.finish({"y": translator(s, depth=9)[0]})
    using = profile(fusion__skip=True)
    picture = stage_picture(compile_graph(graph, using, "prefill", Target()), stage)
    assert [run.label for run in picture.runs.values()] == ["layer0 … layer8  ×9"] * 2
    scopes = {box.id: box.scope for box in picture.boxes}
    edges = {(scopes[edge.source], box.scope) for box in picture.boxes for edge in box.inputs}
    assert ("encoder", "decoder/layer0") in edges


def test_a_module_s_ops_share_a_box_though_another_reads_between_them():
    s = Sketch()
    x, bias = s.random(4, 4)[0], s.weight(4)[0]
    whole = x.matmul(s.weight(4, 4)[0], name="q").map("add", bias, name="q")
    tapped = x.matmul(s.weight(4, 4)[0], name="k")
    y = whole.reshape(2, 2, 4).transpose(1, 0, 2).reshape(4, 4) + tapped.map("exp", name="k")
    boxes = gathered(graph_picture(s.finish({"y": y + tapped}))).boxes[1:-1]
    assert [(box.name, box.work) for box in boxes] == [
        ("q", "matmul, add"),
        ("reshape ×2, transpose", ""),
        ("k", "matmul, exp"),
        *[("add", "")] * 2,
    ]
    assert boxes[-1].reads(boxes[2])
    assert boxes[0].holds == ("weight f32[4,4]", "weight f32[4]")


@pytest.mark.parametrize(("steps", "boxes"), [(20, 20), (40, 1)])
def test_a_module_of_very_many_launches_is_one_box_in_a_layer_too(steps, boxes):
    s = Sketch()
    x, w = s.random(4, 4)[0], s.weight(4, 4)[0]
    with s.scope("layer0"):
        for _ in range(steps):
            x = x.matmul(w, name="rnn")
    picture = gathered(stage_picture(s.compile(x, on=Target()), "fusion"))
    assert sum(box.scope == "layer0" for box in picture.boxes) == boxes
