"""The self-test reaches every template and format, and can fail."""

import re

import pytest

from rlx_studio.compiler.pipeline import compile_graph
from rlx_studio.ir.target import MatrixShape, Target
from rlx_studio.lab.selftest import runner
from rlx_studio.lab.selftest.arithmetic import arithmetic_checks
from rlx_studio.lab.selftest.formats import format_checks
from rlx_studio.lab.selftest.kernels import kernel_checks
from rlx_studio.runtime.host import InProcess
from rlx_studio_wgpu import render
from rlx_studio_wgpu.emitters import EMITTERS
from rlx_studio_wgpu.wgsl import library
from rlx_studio_wgpu.wgsl.formats import FORMATS
from support.graphs import target

uncached = render.render_kernel.__wrapped__


def programs(checks, **features):
    on = Target(**features)
    return [compile_graph(x.trial.hir, x.profile, "prefill", on).program for x in checks]


def test_every_template_is_reached():
    on_matrices = programs(arithmetic_checks(), f16=True, matrix=MatrixShape(16, 32))
    sources = (x for each in programs(kernel_checks()) + on_matrices for x in render.render(each))
    reached = {name for source in sources for name in re.split("[+>]", source.template)}
    assert reached == {schedule.name for schedule in EMITTERS}


def test_every_format_is_reached():
    held = {x.type.format for each in programs(format_checks()) for x in each.buffers}
    assert held >= set(FORMATS)


@pytest.mark.parametrize(
    ("body", "verdicts"),
    [
        (None, ["passed", "passed"]),
        ("select(F(0), x, x > F(0))", ["passed", "lax"]),
        ("abs(x)", ["failed", "lax"]),
    ],
)
def test_a_wrong_function_is_found(monkeypatch, body, verdicts):
    if body:
        monkeypatch.setitem(library.LIBRARY, "relu", f"(x: F) -> F {{\nreturn {body};\n}}")
        monkeypatch.setattr(render, "render_kernel", uncached)
    checks = [x for x in runner.function_checks() if x.name.startswith("relu")]
    host, targets = InProcess("wgpu", None), {"native": target("software")}
    outcomes = [x for check in checks for x in runner.attempt(check, targets, "wgpu", host)]
    assert [x.verdict for x in outcomes] == verdicts
