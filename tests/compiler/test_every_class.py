"""Each class on its exemplar: it fires, it changes what runs, and the numbers stay right."""

import re

import pytest

from rlx_studio import ClassId, FusionPattern, Session
from rlx_studio.compiler.pipeline import compile_graph
from rlx_studio.ir.backend import find_backend, reference
from rlx_studio.lab.numerics.error_metric import relative_error
from rlx_studio.lab.trial import Trial
from rlx_studio.profile.registry import CLASSES, find_class
from rlx_studio.runtime.worker_state import allocate_state
from support.bounds import error_bound
from support.graphs import device, statuses, target

NAMES = [x.value for x in (*ClassId, *FusionPattern)] + [
    x.name for x in CLASSES if x.origin == "studio"
]


def what_runs(program):
    sources = find_backend("wgpu").render(program)
    copied_from_the_host = [x.live for x in program.buffers if x.state and x.state.on_host]
    shaders = [(re.sub("//.*", "", x.text), x.grid) for x in sources]
    return program.submits, copied_from_the_host, shaders


def two_steps(program, trial, backend):
    """The second reads what the first wrote to its caches."""
    state = allocate_state(device(backend), [program], trial.state)
    executable = device(backend).load(program, state)
    return [executable.run(trial.inputs, trial.position + step) for step in range(2)]


def check(name, schedule):
    entry, session = find_class(name), Session(f"exemplar:{name}", backend="numpy", isolate=False)
    hir, workload, profile = session.hir, session.workload, session.profile
    on, off = (
        compile_graph(hir, profile.with_class(name, switch), workload.phase, target(schedule))
        for switch in (True, False)
    )
    assert "fired" in statuses(on, entry.id)
    assert set(statuses(off, entry.id)) == {"off"}
    assert what_runs(on.program) != what_runs(off.program)

    trial = Trial(name, hir, session.model.example_inputs(workload), workload.past)
    got, without = two_steps(on.program, trial, "wgpu"), two_steps(off.program, trial, "numpy")
    assert max(map(relative_error, got, without)) <= error_bound(on)
    exact = reference().evaluate(hir, {**trial.inputs, **trial.state}, trial.position)
    assert relative_error(got[0], exact) <= error_bound(on)
    return on


@pytest.mark.parametrize("name", NAMES)
def test_on_its_exemplar(name):
    check(name, "software")


@pytest.mark.parametrize(
    "name",
    [
        "QkvHeadEpilogue",
        "AttnLseMerge",
        "AttnGqaRowPacking",
        "AttnOutputQuant",
        "GemvNormEpilogue",
        "PrefillNormEpilogues",
        "MoeTokenSort",
        "GroupedTopk",
        "GdnDecodeWhole",
        "Sampling",
    ],
)
def test_under_a_gpu_s_schedules(name):
    check(name, "subgroups")
