"""A step of Studio's on the best adapter, to be timed and checked in this process."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

from benchmarks.sustained import sustained_ms
from rlx_studio import Session
from rlx_studio.compiler.compilation import Compilation
from rlx_studio.ir.backend import Device, find_backend
from rlx_studio.lab.accuracy import error_bound, relative_error
from rlx_studio.lab.measuring import Step, Trial


@cache
def device() -> Device:
    return find_backend("wgpu").open()


class Loaded(NamedTuple):
    compilation: Compilation
    trial: Trial
    step: Step

    def wall_ms(self) -> float:
        """With its inputs uploaded and its outputs read back."""
        return sustained_ms(self.step.outputs)

    def error(self) -> float:
        """Against the unfused graph in float64. Past the profile's bound, no time is given."""
        trial = self.trial
        expected = trial.reference(trial.hir)
        error, bound = relative_error(self.step.outputs(), expected), error_bound(self.compilation)
        if not error <= bound:
            raise SystemExit(f"{trial.hir.name} has an error of {error:.2g}, past {bound:.2g}")
        return error


def load(
    model: str | Path,
    phase: str | None = None,
    *,
    past: int | None = None,
    on: str = "",
    weights: str = "f32",
) -> Loaded:
    with Session(model, phase=phase, past=past, isolate=False) as session:
        profile = session.profile.with_setting("precision.compute", weights)
        compilation = session.compile(profile.with_class(on, True) if on else profile)
        workload = session.workload
        inputs = session.model.example_inputs(workload)
    trial = Trial(workload, compilation.hir, inputs, workload.past)
    return Loaded(compilation, trial, trial.step(device(), compilation.program))
