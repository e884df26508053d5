"""A step of Studio's on the best adapter, to be timed and checked in this process."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

from benchmarks.sustained import sustained_ms
from rlx_studio import Session
from rlx_studio.compiler.compilation import Compilation
from rlx_studio.ir.backend import Device, find_backend, render_program
from rlx_studio.ir.program import Program
from rlx_studio.ir.rendered import RenderedProgram
from rlx_studio.lab.numerics.assessment import Criteria, assess
from rlx_studio.lab.trial import Step, Trial
from rlx_studio.runtime.worker_state import WorkerState


@cache
def device() -> Device:
    return find_backend("wgpu").open()


def rendered(program: Program) -> RenderedProgram:
    return render_program(find_backend("wgpu"), program)


class Loaded(NamedTuple):
    compilation: Compilation
    trial: Trial
    step: Step

    def wall_ms(self) -> float:
        """With its inputs uploaded and its outputs read back."""
        return sustained_ms(self.step.outputs)

    def error(self) -> float:
        """Against the unfused graph in float64. If the kernels are wrong, no time is given."""
        program, trial = rendered(self.compilation.program), self.trial
        bench = WorkerState("wgpu", None)
        bench.device = device()
        ((accuracy, *_),) = filter(None, assess(bench, trial, program, Criteria()))
        if not accuracy.correct:
            raise SystemExit(f"{trial.hir.name} has an error of {accuracy.error:.2g}")
        return accuracy.distance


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
    return Loaded(compilation, trial, trial.step(device(), rendered(compilation.program)))
