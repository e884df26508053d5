"""Runs the checks, under the adapter's own target and under WebGPU's portable one."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from typing import NamedTuple

import numpy as np

from rlx_studio.compiler.pipeline import compile_graph
from rlx_studio.errors import StudioError
from rlx_studio.ir.backend import Adapter, find_backend, render_program
from rlx_studio.ir.graph import Graph
from rlx_studio.ir.rendered import RenderedProgram
from rlx_studio.ir.target import Target
from rlx_studio.lab import device_jobs
from rlx_studio.lab.connecting import connect
from rlx_studio.lab.numerics.assessment import Criteria, assess
from rlx_studio.lab.numerics.expectation import tapping
from rlx_studio.lab.selftest.arithmetic import arithmetic_checks
from rlx_studio.lab.selftest.case import SelfTestCase, Tolerance
from rlx_studio.lab.selftest.formats import format_checks
from rlx_studio.lab.selftest.functions import function_checks, identity_checks
from rlx_studio.lab.selftest.kernels import kernel_checks
from rlx_studio.lab.studies.study import Progress, Steps, Study
from rlx_studio.runtime.host import Host
from rlx_studio.runtime.jobs import describe

GROUPS = (kernel_checks, format_checks, arithmetic_checks, function_checks, identity_checks)


class SelfTestResult(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    LAX = "lax"
    """Wrong about infinities or NaN alone, as WGSL allows a driver to be."""


class Outcome(NamedTuple):
    name: str
    target: str
    templates: tuple[str, ...]
    verdict: SelfTestResult
    detail: str


@dataclass(frozen=True)
class SelfTest:
    adapter: Adapter
    outcomes: tuple[Outcome, ...]

    @property
    def passed(self) -> bool:
        return all(x.verdict is not SelfTestResult.FAILED for x in self.outcomes)


def selftest(backend: str, adapter: str | None = None, ray: str | None = None) -> Study[SelfTest]:
    """The device is in a worker, so a check that kills it is one failure among the results."""
    return Study(lambda _: _steps(backend, adapter, ray))


def _steps(backend: str, wanted: str | None, ray: str | None) -> Steps[SelfTest]:
    with closing(connect(backend, wanted, ray=ray).host) as host:
        yield Progress(0, "opening the adapter")
        (adapter,) = host.stream(describe)
        targets = {"native": adapter.target, "portable": Target()}
        checks = [check for group in GROUPS for check in group()]
        outcomes = list[Outcome]()
        for done, check in enumerate(checks):
            yield Progress(done / len(checks), check.name)
            outcomes += attempt(check, targets, backend, host)
        return SelfTest(adapter, tuple(outcomes))


def attempt(
    check: SelfTestCase, targets: Mapping[str, Target], backend: str, host: Host
) -> Iterator[Outcome]:
    """Under each target that gives other code than those before it."""
    seen = set()
    for label, target in targets.items():
        alike = partial(_rendered, check, target, backend)
        program = alike(check.trial.hir)
        if (sources := program.sources) in seen:
            continue
        seen.add(sources)
        try:
            if check.tolerance:
                fault = _missed(check, check.tolerance, program, host)
            else:
                routing, _, graph = tapping(check.trial.hir)
                tapped = alike(graph) if routing.routers else None
                fault = _incorrect(check, program, Criteria(tapped), host)
            verdict = SelfTestResult.FAILED if check.finite else SelfTestResult.LAX
        except StudioError as error:
            fault, verdict = str(error), SelfTestResult.FAILED
        templates = tuple(dict.fromkeys(source.template for source in sources))
        yield Outcome(
            check.name, label, templates, verdict if fault else SelfTestResult.PASSED, fault
        )


def _rendered(check: SelfTestCase, target: Target, backend: str, graph: Graph) -> RenderedProgram:
    program = compile_graph(graph, check.profile, "prefill", target).program
    return render_program(find_backend(backend), program)


def _incorrect(
    check: SelfTestCase, program: RenderedProgram, criteria: Criteria, host: Host
) -> str:
    ((accuracy, outputs, *_),) = host.stream(assess, check.trial, program, criteria)
    worst, error, bound = max(outputs, key=outputs.__getitem__), accuracy.error, accuracy.bound
    fault = f"{worst} has an error of {error:.2g}, over the bound of {bound:.2g}"
    return "" if accuracy.passed else fault


def _missed(check: SelfTestCase, tolerance: Tolerance, program: RenderedProgram, host: Host) -> str:
    (got,) = host.stream(device_jobs.outputs, check.trial, program)
    for name, wanted in check.trial.reference(check.trial.hir).items():
        if (misses := tolerance.misses(got[name], wanted)).any():
            at = np.unravel_index(misses.argmax(), misses.shape)
            alike = [str(x[at]) for x in check.trial.inputs.values() if x.shape == wanted.shape]
            where = f"at {', '.join(alike)}" if alike else f"{name}{list(map(int, at))}"
            return f"{where}: {got[name][at]!s}, not {wanted[at]:.9g}"
    return ""
