"""The templates under f16 and int8 arithmetic: on subgroup matrices through Dawn, and their twins.

`-m "exhaustive or not exhaustive"` checks them all, on the best adapter that there is.
"""

import random
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest

from rlx_studio.compiler.pipeline import compile_graph
from rlx_studio.errors import StudioError
from rlx_studio.ir.backend import find_backend, render_program
from rlx_studio.ir.rendered import RenderedProgram
from rlx_studio.ir.types import Format
from rlx_studio.lab.numerics.assessment import Criteria, assess
from rlx_studio.lab.numerics.error_metric import relative_error
from rlx_studio.lab.numerics.expectation import tapping
from rlx_studio.lab.selftest.arithmetic import arithmetic_checks
from rlx_studio.lab.selftest.case import SelfTestCase
from rlx_studio.lab.selftest.formats import format_checks
from rlx_studio.lab.selftest.kernels import kernel_checks
from rlx_studio.lab.trial import Trial
from rlx_studio.models.open import open_model
from rlx_studio.runtime.worker_state import WorkerState, allocate_state
from rlx_studio.schedule.choice import stage_schedules
from rlx_studio.schedule.fields import VALUES, key_of, values_of
from rlx_studio_wgpu.runtime.device import BOUNDS_CHECKS
from support.bounds import SETTINGS
from support.graphs import Sketch, device, few_of, profile
from support.oracle import CASES, Case
from support.strays import watching

CHECKS = {check.name: check for check in arithmetic_checks()}
PLAIN_CHECKS = {check.name: check for check in (*kernel_checks(), *format_checks()) if check.finite}
F16 = profile(arithmetic__matmul="f16")
FAMILIES = sorted(x.name for x in CASES.iterdir())
WITH_OUTLIERS = {("deepseek_v3", "f16")} | {
    (name, "int8") for name in ("deepseek_v2", "deepseek_v3", "mixtral", "qwen3_5_text")
}
"""The rounding moves a few of their tokens far, on the NumPy backend too, so the median token is
what is compared. In all but Qwen3.5 it tips a router to another expert."""


def rendered(hir, using, on, **changes):
    """On Dawn, an access beyond a buffer makes the result wrong."""
    program = compile_graph(hir, using, "prefill", replace(on.adapter.target, **changes)).program
    sources = find_backend(on.adapter.backend).render(program)
    watched = on.adapter.backend == "dawn" and on.bounds_checks
    return RenderedProgram.of(program, tuple(map(watching, sources)) if watched else sources)


def checked(check, on, **changes):
    """The templates that it ran on, once each launch is seen to compute its body."""
    program, (routing, _, graph) = (
        rendered(check.trial.hir, check.profile, on, **changes),
        tapping(check.trial.hir),
    )
    worker = WorkerState(on.adapter.backend, None)
    worker.device = on
    criteria = Criteria(rendered(graph, check.profile, on) if routing.routers else None)
    *_, found = assess(worker, check.trial, program, criteria)
    assert found.accuracy.correct, found.accuracy
    return {name for source in program.sources for name in source.template.split("+")}


def with_random_schedules(check, seed):
    rng, target = random.Random(f"{check.name}{seed}"), device("dawn").adapter.target
    launches = compile_graph(check.trial.hir, check.profile, "prefill", target).program.launches
    choices, using = VALUES | dict.fromkeys(("rows", "columns", "unroll"), (1, 2, 4)), check.profile
    if target.software:  # Lavapipe takes long to compile each multiplication.
        choices |= dict.fromkeys(("rows", "columns", "unroll"), (1, 2)) | {"depth": (0, 2)}
    templates = {key_of(x): x for y in launches for x in stage_schedules(y.kernel, target)}
    for key, template in templates.items():
        while key.startswith("matrix"):
            drawn = {field: rng.choice(choices[field]) for field, _ in values_of(template)}
            with suppress(StudioError):  # It needs more workgroup memory than there is.
                trying = using.with_schedule(key, drawn)
                program = compile_graph(check.trial.hir, trying, "prefill", target).program
                sources = render_program(find_backend("dawn"), program).sources
                if all(x.workgroup_bytes < target.workgroup_bytes for x in sources):
                    using = trying
                    break
    return replace(check, profile=using)


def family(name, arithmetic):
    case = Case(name)
    model = open_model(case.model)
    step, arrays = model.bind(case.inputs)
    using = model.profile(step).with_setting("arithmetic.matmul", arithmetic)
    return model, SelfTestCase(name, Trial(None, model.graph(step), arrays, 0), using)


@pytest.mark.parametrize("backend", ["dawn", "wgpu"])
@pytest.mark.parametrize("name", few_of(CHECKS, "f16: a convolution over a batch"))
def test_each_template_computes_what_the_profile_asks(name, backend):
    on_matrices = checked(CHECKS[name], device(backend)) & {"matrix_gemm", "matrix_attention"}
    assert bool(on_matrices) == (backend == "dawn")


@pytest.mark.parametrize("name", few_of(CHECKS, "f16: attention masked by -3.4e+38"))
def test_each_template_without_bounds_checks(name, monkeypatch):
    monkeypatch.delenv(BOUNDS_CHECKS)
    unchecked = find_backend("dawn").open()
    assert checked(CHECKS[name], unchecked) and not unchecked.bounds_checks


@pytest.mark.parametrize("software", [False, True])
@pytest.mark.parametrize("name", few_of(PLAIN_CHECKS, "the delta rule"))
def test_the_f32_templates_stay_within_their_buffers(name, software):
    checked(PLAIN_CHECKS[name], device("dawn"), software=software)


def test_a_stray_read_is_seen():
    s, on = Sketch(), device("dawn")
    program = s.compile(s.random(8)[0].map("exp"), on=on.adapter.target).program
    (source,) = find_backend("dawn").render(program)
    for index, stores in (("0u", True), ("2u", False)):
        text = source.text.replace("= x0[element]", f"= x0[{index}]")
        edited = RenderedProgram.of(program, (watching(source._replace(text=text)),))
        (got,) = on.load(edited, {}).run(s.arrays).values()
        assert got.all() == stores


@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", CHECKS)
def test_random_schedules(name, seed):
    checked(with_random_schedules(CHECKS[name], seed), device("dawn"))


@pytest.mark.parametrize("name", few_of(FAMILIES, "onnx_mlp"))
@pytest.mark.parametrize("arithmetic", few_of(["f16", "int8"], "f16"))
@pytest.mark.parametrize("backend", few_of(["dawn", "wgpu"], "dawn"))
def test_a_family_is_near_what_its_own_library_computed(name, arithmetic, backend):
    (model, check), on = family(name, arithmetic), device(backend)
    checked(check, on)
    program = rendered(check.trial.hir, check.profile, on)
    got = model.present(on.load(program, allocate_state(on, [program])).run(check.trial.inputs))
    expected = Case(name).expected
    if (name, arithmetic) in WITH_OUTLIERS:
        errors = np.abs(got["logits"] - expected["logits"]).max(-1)
        error = np.median(errors) / np.abs(expected["logits"]).max()
    else:
        error = relative_error(got, expected)
    assert error <= SETTINGS["arithmetic.matmul", arithmetic]


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_under_random_schedules(name):
    checked(with_random_schedules(family(name, "f16")[1], 0), device("dawn"))


@pytest.mark.parametrize("stored", [False, True])
def test_matrices_round_to_nearest_and_make_nan_of_an_overflow(stored):
    """An operand that only matrices read is stored in f16, which must change no result."""
    s, values = Sketch(), np.random.default_rng(0).standard_normal((9, 19)).astype(np.float32)
    values[2, 5], values[3, 5] = -65519, -65520
    (x, _), (w, ws) = s.given(-values if stored else values), s.weight(11, 19)
    y, using = (x.map("neg") if stored else x).matmul(w), F16.with_setting("fusion.skip", True)
    compiled = s.compile(y, using=using, on=device("dawn").adapter.target)
    assert any(x.type.format is Format.F16 for x in compiled.program.buffers) == stored
    (got,) = s.run(compiled, backend="dawn")
    rounded = np.delete(values, 3, 0).astype(np.float16).astype(float)
    expected = rounded @ ws.astype(np.float16).astype(float).T
    np.testing.assert_allclose(np.delete(got, 3, 0), expected, rtol=1e-5, atol=1e-5)
    assert np.isnan(got[3]).all()
