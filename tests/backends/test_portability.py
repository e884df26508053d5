"""Every exemplar and every reference checkpoint, on devices that have less than this one."""

import re
from functools import cache

import pytest

from rlx_studio import Session
from rlx_studio.compiler.pipeline import compile_graph
from rlx_studio.ir.backend import find_backend
from rlx_studio.ir.target import Target
from rlx_studio.lab.numerics.error_metric import relative_error
from rlx_studio.lab.trial import Trial
from rlx_studio.models.open import open_model
from rlx_studio.profile.registry import CLASSES
from rlx_studio.runtime.worker_state import allocate_state
from support.bounds import error_bound
from support.graphs import assert_close, few_of
from support.oracle import CASES, Case
from support.stand_ins import StandIn

DEVICES = {
    "default": {"adapter_type": "CPU"},
    "small bindings": {"adapter_type": "CPU"},
    "default GPU": {},
    "small GPU": {
        "limits": {
            "max-compute-workgroup-storage-size": 4096,
            "max-compute-invocations-per-workgroup": 64,
            "max-compute-workgroups-per-dimension": 128,
        }
    },
}
"""None has subgroups or f16. Those that pose as a CPU get schedules that compile quickly."""


def device(kind, hir, profile, phase):
    """Small bindings are a quarter of the largest buffer. A cache is read whole, so it may be only
    twice their size, as WebGPU's largest buffer is."""
    if kind != "small bindings":
        return opened(kind)
    buffers = compile_graph(hir, profile, phase, Target()).program.buffers
    limit = max(x.type.nbytes // (2 if x.state else 4) for x in buffers)
    return opened(kind, **{"max-storage-buffer-binding-size": limit + -limit % 256})


@cache
def opened(kind, **limits):
    return StandIn(**{"limits": limits} | DEVICES[kind]).open()


def assert_within_workgroup_memory(program):
    """This is the one limit that wgpu does not enforce."""
    for source in find_backend("wgpu").render(program):
        arrays = re.findall(r"var<workgroup> \w+: array<(?:vec(\d))?.*, (\d+)>", source.text)
        assert len(arrays) == source.text.count("var<workgroup>")
        words = sum(int(width or 1) * int(count) for width, count in arrays)
        assert 4 * words <= program.target.workgroup_bytes


@pytest.mark.parametrize("kind", DEVICES)
@pytest.mark.parametrize("name", few_of([x.id for x in CLASSES], "add_norm", "router_topk"))
def test_an_exemplar(name, kind):
    session = Session(f"exemplar:{name}", backend="numpy", isolate=False)
    step, profile = session.workload, session.profile
    on = device(kind, session.hir, profile, step.phase)
    compilation = compile_graph(session.hir, profile, step.phase, on.adapter.target)
    assert_within_workgroup_memory(compilation.program)
    trial = Trial(name, session.hir, session.model.example_inputs(step), step.past)
    got = trial.step(on, compilation.program).outputs()
    assert relative_error(got, trial.reference(session.hir)) <= error_bound(compilation)


@pytest.mark.parametrize("kind", few_of(DEVICES, "default"))
@pytest.mark.parametrize("name", few_of(sorted(x.name for x in CASES.iterdir()), "onnx_mlp"))
def test_a_checkpoint(name, kind):
    case = Case(name)
    model = open_model(case.model)
    step, arrays = model.bind(case.inputs)
    hir, profile = model.graph(step), model.profile(step)
    on = device(kind, hir, profile, step.phase)
    program = compile_graph(hir, profile, step.phase, on.adapter.target).program
    assert_within_workgroup_memory(program)
    outputs = model.present(on.load(program, allocate_state(on, [program])).run(arrays))
    for key, expected in case.expected.items():
        assert_close(outputs[key], expected, 3e-4 if name == "flux2" else 1e-4)


@pytest.mark.parametrize("seq", [1, 2, 3, 5])
def test_a_wide_gpu_takes_many_short_sequences(seq):
    with Session("minilm-l6", batch=64, seq=seq, target="nvidia", isolate=False) as session:
        templates = {source.template for source in session.sources(session.compile())}
    assert "attention" in templates
