"""The views read the folded form, and show what they would of every layer."""

from dataclasses import replace

import networkx as nx
import pytest

from rlx_studio import Session, StudioError
from rlx_studio.compiler.pipeline import compile_graph
from rlx_studio.ir.target import Target
from rlx_studio.models.open import open_model
from rlx_studio.profile.compile_profile import CompileProfile
from rlx_studio.views.graph.annotation import annotate
from rlx_studio.views.graph.picture import stage_picture
from rlx_studio.views.tables.decisions import fold_decisions
from rlx_studio.views.tables.dumps import fusion_totals
from rlx_studio.views.tables.kernels import kernel_rows

DEFAULT = CompileProfile()
PROFILES = {
    "default": DEFAULT,
    "no AddNorm": DEFAULT.with_class("AddNorm", False),
    "first layer apart": DEFAULT.with_class("MergedQkv", False, site="layer0/self_attn/v_proj"),
    "a site off": DEFAULT.with_class("AddNorm", False, site="layer11/input_norm"),
}


def views(compilation, baseline):
    def drawn(stage):
        picture = stage_picture(compilation, stage)
        places = {box.id: place for place, box in enumerate(picture.boxes)}
        boxes = [
            box._replace(id=0, inputs=[places[edge.source] for edge in box.inputs])
            for box in picture.boxes
        ]
        marks = [x.mark for x in annotate(picture, compilation, None, baseline).values()]
        return picture.runs, boxes, marks

    sites = fold_decisions(compilation.folded.repeated_decisions)
    return {
        "mir": drawn("mir"),
        "fusion": drawn("fusion"),
        "sites": [(x._replace(decisions=()), x.keys) for x in sites],
        "kernels": kernel_rows(compilation.folded, None, 5),
        "totals": fusion_totals(compilation),
    }


@pytest.mark.parametrize(
    ("name", "phase", "label"),
    [
        *(("smollm2-135m", "decode", label) for label in PROFILES),
        ("smollm2-135m", "prefill", "default"),
        ("gemma3-270m", "decode", "default"),
        ("qwen3.5-0.8b", "decode", "no AddNorm"),
    ],
)
def test_they_show_the_same_without_expanding(name, phase, label):
    model = open_model(name)
    hir = model.graph(model.workload(phase))
    both = [compile_graph(hir, x, phase, Target()) for x in (PROFILES[label], DEFAULT)]
    folded = views(*both)
    assert both[0].folded.cuts
    assert not {"mir", "fused", "decisions", "program", "unfolded"} & vars(both[0]).keys()
    whole = views(*(replace(x, folded=x.unfolded) for x in both))
    for view in folded:
        assert folded[view] == whole[view], view


@pytest.mark.parametrize(
    ("name", "remark", "launches"),
    [("AddNorm", "not in layer0", 29), ("EmbedNorm", "only in layer0", 1)],
)
def test_a_toggle_leaves_the_layers_drawn_as_one(compile_smollm, name, remark, launches):
    picture = stage_picture(compile_smollm(DEFAULT.with_class(name, False)), "fusion")
    assert [run.layers for run in picture.runs.values()] == [tuple(range(30))]
    (norm,) = (box for box in picture.boxes if box.name == "input_norm")
    assert (norm.remarks, len(norm.launches)) == ([remark], launches)


def test_each_stage_as_a_networkx_graph():
    with Session("smollm2-135m", backend="numpy", isolate=False) as session:
        hir, mir, launches = map(session.to_networkx, ("hir", "mir", "fusion"))
        with pytest.raises(StudioError, match="stage"):
            session.to_networkx("wgsl")
    assert all(map(nx.is_directed_acyclic_graph, (hir, mir, launches)))
    outputs = [
        x for x, its in mir.nodes.items() if (its["name"], its["op"]) == ("o_proj", "matmul")
    ]
    assert [mir.nodes[node]["layer"] for node in outputs] == list(range(30))
    assert nx.has_path(mir, outputs[0], outputs[-1])
    assert nx.has_path(launches, 0, len(launches) - 1)
    assert {layer for _, layer in launches.nodes(data="layer")} == {None, *range(30)}
