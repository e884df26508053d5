"""Runs the checks, under the adapter's own target and under WebGPU's portable one."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from rlx_studio.compiler.compilation import Compilation
from rlx_studio.compiler.pipeline import compile_graph
from rlx_studio.errors import StudioError
from rlx_studio.ir.backend import Adapter, find_backend
from rlx_studio.ir.target import Target
from rlx_studio.ir.types import Array
from rlx_studio.lab import running
from rlx_studio.lab.accuracy import error_bound, relative_error
from rlx_studio.lab.host import Host, Worker
from rlx_studio.lab.selftest.check import Check
from rlx_studio.lab.selftest.formats import format_checks
from rlx_studio.lab.selftest.functions import function_checks, identity_checks
from rlx_studio.lab.selftest.kernels import kernel_checks
from rlx_studio.lab.studies import jobs
from rlx_studio.lab.studies.study import Progress, Steps, Study

GROUPS = (kernel_checks, format_checks, function_checks, identity_checks)


class Verdict(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    LAX = "lax"
    """Wrong about infinities or NaN alone, as WGSL allows a driver to be."""


class Outcome(NamedTuple):
    name: str
    target: str
    templates: tuple[str, ...]
    verdict: Verdict
    detail: str


@dataclass(frozen=True)
class SelfTest:
    adapter: Adapter
    outcomes: tuple[Outcome, ...]

    @property
    def passed(self) -> bool:
        return all(x.verdict is not Verdict.FAILED for x in self.outcomes)


def selftest(backend: str, adapter: str | None = None) -> Study[SelfTest]:
    """The device is in a worker, so a check that kills it is one failure among the results."""
    return Study(lambda _: _steps(backend, adapter))


def _steps(backend: str, wanted: str | None) -> Steps[SelfTest]:
    with closing(Worker(backend, wanted)) as host:
        yield Progress(0, "opening the adapter")
        (adapter,) = host.stream(running.describe)
        targets = {"native": adapter.target, "portable": Target()}
        checks = [check for group in GROUPS for check in group()]
        outcomes = list[Outcome]()
        for done, check in enumerate(checks):
            yield Progress(done / len(checks), check.name)
            outcomes += attempt(check, targets, backend, host)
        return SelfTest(adapter, tuple(outcomes))


def attempt(
    check: Check, targets: Mapping[str, Target], backend: str, host: Host
) -> Iterator[Outcome]:
    """Under each target that gives other code than those before it."""
    trial, seen = check.trial, set()
    expected = trial.reference(trial.hir)
    for label, target in targets.items():
        compilation = compile_graph(trial.hir, check.profile, "prefill", target)
        if (sources := find_backend(backend).render(compilation.program)) in seen:
            continue
        seen.add(sources)
        try:
            (got,) = host.stream(jobs.outputs, trial, compilation.program)
            fault = _fault(check, compilation, got, expected)
            verdict = Verdict.FAILED if check.finite else Verdict.LAX
        except StudioError as error:
            fault, verdict = str(error), Verdict.FAILED
        templates = tuple(dict.fromkeys(source.template for source in sources))
        yield Outcome(check.name, label, templates, verdict if fault else Verdict.PASSED, fault)


def _fault(
    check: Check, compilation: Compilation, got: Mapping[str, Array], expected: Mapping[str, Array]
) -> str:
    for name, wanted in expected.items():
        if check.tolerance is None:
            error, bound = relative_error(got, {name: wanted}), error_bound(compilation)
            if error > bound:
                return f"{name} has an error of {error:.2g}, over the bound of {bound:.2g}"
        elif (misses := check.tolerance.misses(got[name], wanted)).any():
            at = np.unravel_index(misses.argmax(), misses.shape)
            alike = [str(x[at]) for x in check.trial.inputs.values() if x.shape == wanted.shape]
            where = f"at {', '.join(alike)}" if alike else f"{name}{list(map(int, at))}"
            return f"{where}: {got[name][at]!s}, not {wanted[at]:.9g}"
    return ""
