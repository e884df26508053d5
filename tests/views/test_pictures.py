import html
import re
from dataclasses import replace
from itertools import pairwise
from xml.etree import ElementTree

import pytest

from rlx_studio import Session
from rlx_studio.compiler.pipeline import compile_graph
from rlx_studio.errors import StudioError
from rlx_studio.ir.backend import Adapter
from rlx_studio.ir.builder import Builder
from rlx_studio.ir.target import Target
from rlx_studio.ir.types import Type
from rlx_studio.lab.measurement import Measurement
from rlx_studio.models.model import Workload
from rlx_studio.views.graph.annotation import annotate
from rlx_studio.views.graph.dot import picture_dot
from rlx_studio.views.graph.layout import lay_out
from rlx_studio.views.graph.narrowing import with_closed
from rlx_studio.views.graph.picture import STAGES, graph_picture, stage_picture
from rlx_studio.views.graph.svg import graph_dot, graph_svg
from rlx_studio.views.graph.terminal import draw
from rlx_studio.views.report import report_html
from support.oracle import Case


def stack(*layers):
    """A layer for each (function, constant). All of them read one mask."""
    builder = Builder("stack")
    x, mask = builder.input("x", Type((4,))), builder.input("mask", Type((4,)))
    for number, (function, constant) in enumerate(layers):
        with builder.scope(f"layer{number}"):
            x = x.map(function, name="act").map("mul", mask, name="hide") + constant
    return builder.finish({"y": x})


def texts(svg):
    found = ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")
    return [" ".join(element.text.split()) for element in found]


def edges(picture):
    names = {box.id: f"{box.scope}/{box.name}".lstrip("/") for box in picture.boxes}
    return {(names[edge.source], names[box.id]) for box in picture.boxes for edge in box.inputs}


def test_equal_layers_fold_into_one_that_stands_for_all():
    graph = stack(*[("exp", 1.0)] * 3)
    picture = graph_picture(graph)
    assert [run.label for run in picture.runs.values()] == ["layer0 … layer2  ×3"]
    assert edges(picture) == {
        ("x", "layer0/act"),
        ("layer0/act", "layer0/hide"),
        ("layer0/hide", "layer0/add"),
        ("layer0/add", "y"),
    }
    boxes = {box.name: box for box in picture.boxes}
    assert boxes["act"].origin == {node.id for node in graph.nodes if node.name == "act"}
    assert boxes["hide"].shared == ("mask",)
    assert boxes["add"].holds == ("1",)


@pytest.mark.parametrize("odd", [("tanh", 1.0), ("exp", 2.0)])
def test_a_layer_that_differs_is_drawn_apart(odd):
    usual = ("exp", 1.0)
    picture = graph_picture(stack(usual, usual, odd, usual))
    assert [run.layers for run in picture.runs.values()] == [(0, 1), (2,), (3,)]
    assert {("layer0/add", "layer2/act"), ("layer2/add", "layer3/act")} <= edges(picture)


@pytest.mark.parametrize(
    ("layers", "labels"),
    [
        ("ab" * 3, ["layer0,2,4  ×3", "layer1,3,5  ×3"]),
        ("aaab" * 6, ["layer0-2,4-6,…,20-22  ×18", "layer3,7,…,23  ×6"]),
        ("caabaaba", ["layer0", "layer1-2,4-5  ×4", "layer3,6  ×2", "layer7"]),
    ],
)
def test_layers_that_repeat_with_a_period_are_drawn_once(layers, labels):
    graph = stack(*(("exp", float(ord(kind))) for kind in layers))
    picture = graph_picture(graph)
    assert [run.label for run in picture.runs.values()] == labels
    assert all(label in str(draw(picture)) for label in labels)
    drawn = [f"layer{first}" for first in picture.runs]
    chain = {(f"{a}/add", f"{b}/act") for a, b in pairwise(drawn)} | {(f"{drawn[-1]}/add", "y")}
    assert chain <= edges(picture)
    acts = {node for box in picture.boxes if box.name == "act" for node in box.origin}
    assert len(acts) == len(layers)


@pytest.mark.parametrize("stage", STAGES)
def test_each_stage_of_a_llama_folds_to_one_layer(smollm, stage):
    shown = texts(graph_svg(smollm, stage))
    assert [text for text in shown if text.startswith("layer")] == ["layer0 … layer29 ×30"]
    assert {"self_attn", "logits", "f32[1,1,576]", "f32[1,1,49152]"} <= set(shown)


def test_the_fused_picture_names_every_launch_and_follows_a_switch(smollm, compile_smollm):
    boxes = stage_picture(smollm, "fusion").boxes
    named = {name for box in boxes for name in (box.name, *box.other_names)}
    assert named == {launch.name for launch in smollm.program.launches} | {"input_ids", "logits"}
    assert "AddNorm" in graph_svg(smollm, "fusion")
    without = compile_smollm(smollm.profile.with_class("AddNorm", False))
    assert "AddNorm" not in graph_svg(without, "fusion")


@pytest.mark.parametrize("name", ['<b>&"x"', "[/red]a[b]", "a\\Nb\\", "名前", "{a|b} -> c;"])
def test_names_stay_text(name):
    builder = Builder()
    with builder.scope(name.replace("/", "")):
        y = builder.input("x", Type((2,))).map("exp", name=name)
    picture = graph_picture(builder.finish({"y": y}))
    assert {name, name.replace("/", ""), f"the {name}"} <= set(
        texts(lay_out(picture_dot(picture, f"the {name}"), "svg"))
    )
    assert name in str(draw(picture))


def test_control_characters_reach_neither_terminal_nor_svg():
    builder = Builder()
    picture = graph_picture(builder.finish({"y": builder.input("a\x1b[2Jb", Type((2,)))}))
    assert "a\ufffd[2Jb" in str(draw(picture))
    assert "a\ufffd[2Jb" in texts(lay_out(picture_dot(picture, ""), "svg"))


def test_failures_name_their_cause(smollm):
    with pytest.raises(StudioError, match="did you mean 'fusion'"):
        graph_svg(smollm, "fused")
    with pytest.raises(StudioError, match="Graphviz could not"):
        lay_out("digraph {", "svg")


def test_one_scope_of_a_later_layer_or_every_layer_can_be_drawn(smollm):
    shown = texts(graph_svg(smollm.hir, "hir", scope="layer7/self_attn"))
    assert {"layer7", "q_proj", "o_proj"} <= set(shown) and "mlp" not in shown
    assert any("← input_norm" in text for text in shown)
    assert "mlp" in texts(graph_svg(smollm.hir, "hir", scope="layer7/mlp"))
    dot = graph_dot(smollm, "fusion", unfolded=True)
    assert dot.count(">o_proj<") == 30
    with pytest.raises(StudioError, match="did you mean 'layer7/self_attn'"):
        graph_dot(smollm, "hir", scope="layer7/selfattn")


def test_launches_show_their_share_and_what_a_baseline_lacks(smollm, compile_smollm):
    launches = smollm.program.launches
    times = tuple({"o_proj": 1.0, "lm_head": 10.0}.get(launch.name, 0.0) for launch in launches)
    timed = Measurement(Adapter("wgpu", "a card", "Vulkan", Target()), 50, 45, times, 0, False)
    baseline = compile_smollm(smollm.profile.with_class("MergedGateUp", False))
    shown = texts(graph_svg(smollm, "fusion", measurement=timed, baseline=baseline))
    assert shown[shown.index("o_proj") + 2] == "75.0%" and "25.0%" in shown
    assert shown.count("new") == 1 and "Against the baseline: MergedGateUp on" in shown
    with pytest.raises(StudioError, match="draw the fusion stage"):
        graph_dot(smollm, "hir", measurement=timed)


def test_the_launches_over_a_weight_that_is_cut_up_are_one_box(smollm):
    tight = compile_graph(smollm.hir, smollm.profile, "decode", Target(binding_bytes=30 << 20))
    boxes = stage_picture(tight, "fusion").boxes
    # The head's 49152 × 576 floats are 108 MiB.
    assert [box.remarks for box in boxes if box.name == "lm_head"] == [["in 4 launches"]]
    drawn = sorted(index for box in boxes for index in box.launches)
    assert drawn == list(range(len(tight.program.launches)))
    seen = set()
    for box in boxes:
        assert {edge.source for edge in box.inputs} <= seen
        seen.add(box.id)


def test_a_declined_site_marks_its_own_launches_with_its_class_and_reason(compile_smollm, smollm):
    chained = compile_smollm(smollm.profile.with_class("PersistentLayerMegakernel", True))
    reason = next(x.reason for x in chained.decisions if x.status == "declined")
    picture = stage_picture(chained, "fusion")
    notes = annotate(picture, chained)
    assert {box.name for box in picture.boxes if not notes[box.id].declined} >= {"lm_head"}
    dot = graph_dot(chained, "fusion")
    assert "✗ PersistentLayerMegakernel (substitute) declined" in dot
    assert reason.rpartition(": ")[2] in html.unescape(dot)


def test_a_scope_that_a_path_leaves_and_enters_cannot_be_closed():
    builder = Builder()
    x = builder.input("x", Type((2,)))
    for scope in ("a", "b", "a"):
        with builder.scope(scope):
            x = x.map("exp")
    picture = graph_picture(builder.finish({"y": x}))
    assert [box.name for box in with_closed(picture, ["b"]).boxes] == [
        "x",
        "exp",
        "+ b",
        "exp",
        "y",
    ]
    with pytest.raises(StudioError, match="a cannot be closed"):
        with_closed(picture, ["a"])


def test_a_report_holds_everything_and_fetches_nothing(smollm):
    hostile = replace(smollm, hir=replace(smollm.hir, name="<script>"))
    page = report_html(hostile, Workload("decode", 1, 1, 128))
    for part in ("&lt;script&gt;", "Nothing was run", "<svg", "MergedQkv", "[backend.metal]"):
        assert part in page
    assert page.count("<script") == 1  # Its own, which sorts the tables.
    assert not re.search(r"""(src|href)="(?!#|data:)|url\(|@import""", page)


def test_layers_that_run_against_their_numbers_are_drawn_apart():
    builder = Builder("backwards")
    x = builder.input("x", Type((4,)))
    for number in (2, 1, 0):
        with builder.scope(f"layer{number}"):
            x = x.map("tanh", name="act")
    assert edges(graph_picture(builder.finish({"y": x}))) == {
        ("x", "layer2/act"),
        ("layer2/act", "layer1/act"),
        ("layer1/act", "layer0/act"),
        ("layer0/act", "y"),
    }


def compiled(model):
    return Session(model, backend="numpy", isolate=False).compile()


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize(
    ("model", "words"),
    [
        ("resnet-50", ["conv 7×7 stride 2", "conv 1×1", "max_pool 3×3 stride 2", "mean_pool 7×7"]),
        ("qwen3-30b-a3b", ["8 of 128 experts"]),
    ],
)
def test_ops_are_named_in_the_model_s_terms(model, words, stage):
    shown = " ".join(box.work for box in stage_picture(compiled(model), stage).boxes)
    assert [x for x in words if x not in shown] == []


def test_different_kernels_of_an_export_have_different_names():
    launches = compiled(Case("onnx_bert").model).program.launches
    assert len({x.name for x in launches}) == len({(x.name, x.kernel) for x in launches})


def test_a_picture_can_run_from_left_to_right():
    root = ElementTree.fromstring(graph_svg(stack(("tanh", 1), ("relu", 2)), "hir", direction="lr"))
    width, height = map(float, root.get("viewBox").split()[2:])
    assert width > 2 * height
