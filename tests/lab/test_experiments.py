"""Experiments with the device in a process of its own, with folded layers, and under `tune`."""

import os
import re

import pytest

from rlx_studio import BuiltModel, CompileProfile, Session, plugin
from rlx_studio.errors import DeviceError
from rlx_studio.lab import edit_guard
from rlx_studio.lab.tuning.candidates import join_moves
from support.experiments import REWRITE, WRONG_REWRITE, projection
from support.misfortunes import fatal_launch
from support.oracle import CASES

LLAMA = CASES / "llama"


@pytest.mark.parametrize(
    "profile",
    [
        CompileProfile().with_join("o_proj,attn_residual").with_cut("gate_proj,act"),
        CompileProfile().with_join("down_proj,mlp_residual,input_norm").with_join("q_proj,o_proj"),
        CompileProfile().with_cut("mlp_residual,input_norm"),
    ],
    ids=["within a layer", "a join across layers", "a cut across layers"],
)
@pytest.mark.filterwarnings("ignore:the join of q_proj")
def test_folded_layers_regroup_as_unfolded_ones_do(profile):
    def facts(compilation):
        return compilation.decisions, [
            x._replace(kernel=x.kernel.body.nodes) for x in compilation.program.launches
        ]

    with Session("smollm2-135m", backend="numpy", isolate=False) as session:
        folded = session.compile(profile)
        whole = session.compile(profile.with_setting("passes.verbose", True))
    assert folded.folded.cuts and not whole.folded.cuts
    assert sum(x.class_id in ("join", "cut") and x.status == "fired" for x in whole.decisions) >= 29
    assert facts(folded) == facts(whole)


def test_an_edit_s_error_is_found_where_a_norm_hides_it_from_the_outputs():
    sketch = plugin.Sketch("hidden")
    normalised = sketch.norm(100 * sketch.linear(sketch.input("x", 1, 1, 99), "proj", 48))
    model = BuiltModel(sketch.module.finish({"y": normalised}), CompileProfile())
    with Session(model, isolate=False) as session:
        start = session.profile.with_cut("proj,mul")
        generated = session.kernel_file(session.compile(start), 0).text
        session.profile = start.with_kernel(projection(generated, "sum * 2"))
        found = session.verify().result()
    assert found.outputs["y"] < 1e-4 and not found.passed and found.cause.kernel == "proj"


def test_tune_is_offered_joins_that_no_class_makes():
    with Session(LLAMA, backend="numpy", isolate=False) as session:
        context, start = session._context(session.workload), session.profile
        moves = {x.name: x for x in join_moves(context, start)}
        joined = moves["the join of mlp/glu,mlp/down_proj:decode"].apply(start)
        counts = [len(session.compile(x).program.launches) for x in (start, joined)]
    assert counts[1] == counts[0] - 2


def test_a_plug_in_passes_and_fails_lossy_checks_in_a_worker(tmp_path):
    (lossy := tmp_path / "lossy.py").write_text(
        WRONG_REWRITE.replace("SiluByTanh", "Rough").replace("exemplar)", "exemplar, lossy=True)")
    )
    (wrong := tmp_path / "wrong.py").write_text(WRONG_REWRITE.replace("SiluByTanh", "Wrong"))
    rounding = CompileProfile().with_setting("precision.mixed", "auto")
    with plugin.load_plugins(REWRITE, lossy, wrong), Session(LLAMA, backend="numpy") as session:

        def accuracy(name):
            session.profile = rounding.with_class(name, True)
            return session.measure().accuracy

        right, rough = accuracy("SiluByTanh"), accuracy("Rough")
        assert right.correct and rough.correct and rough.cost > right.cost > 0
        assert not accuracy("Wrong").correct


def down_proj(session):
    compilation = session.compile()
    launch = [x.name for x in compilation.program.launches].index("down_proj")
    return projection(session.kernel_file(compilation, launch).text)


def test_an_edit_that_never_ends_is_stopped_and_kept(monkeypatch):
    monkeypatch.setattr(edit_guard, "hang_timeout", lambda: 0.5)
    with Session(LLAMA) as session:
        edited = session.profile.with_kernel(down_proj(session).replace("k++", "k *= 1u"))
        session.profile = edited
        with pytest.raises(DeviceError, match=r"the edit of down_proj was stopped after 0\.5 s"):
            session.measure()
        assert session.profile == edited


def test_an_edit_that_loses_the_device_is_named_and_kept(monkeypatch):
    """No shader loses a software device, so a job stands in for the launch."""
    monkeypatch.setenv("PYTHONPATH", str(CASES.parents[1]), prepend=os.pathsep)
    monkeypatch.setattr(edit_guard, "run_alone", fatal_launch)
    with Session(LLAMA) as session:
        session.profile = edited = session.profile.with_kernel(down_proj(session))
        with pytest.raises(DeviceError, match="the edit of down_proj lost the device"):
            session.measure()
        assert session.profile == edited


def test_the_plug_in_api_is_documented():
    page = (CASES.parents[2] / "docs" / "extending.md").read_text("utf-8")
    assert [name for name in plugin.__all__ if not re.search(rf"`@?{name}\b", page)] == []
