"""Studio as a contender, untuned."""

import statistics
from collections import Counter
from pathlib import Path

import numpy as np

from benchmarks.loaded import load
from benchmarks.serving.contender import (
    SECONDS,
    NoTimeError,
    Profile,
    Result,
    Timing,
    checked_error,
)
from benchmarks.serving.workloads import F16_ERROR, MINILM, RESNET, SMOLLM, Options, Workload
from benchmarks.sustained import sustained_ms
from rlx_studio import Session
from rlx_studio.ir.backend import find_backend, render_program
from rlx_studio.ir.program import Program
from rlx_studio.lab.numerics.error_metric import EXACT
from rlx_studio.lab.trial import Step, Trial, states

LONGEST_KERNELS = 4


def prepare(workload: Workload, options: Options, folder: Path) -> Timing:
    """The output of the step that was timed is compared with PyTorch's in f32."""
    if workload.model == SMOLLM:
        loaded = load(SMOLLM, "decode", past=workload.past)
        error = loaded.error()
        return lambda: _timed(loaded.step, loaded.compilation.program)._replace(error=error)
    step, program = _load(workload, options, folder)
    step.outputs()

    def timing() -> Result:
        if not (reference := workload.reference_file(folder)).exists():
            raise NoTimeError("PyTorch gave no reference to check it against")
        result = _timed(step, program)
        output = step.outputs()["last_hidden_state" if workload.model == MINILM else "logits"]
        bound = F16_ERROR if options.settings else EXACT
        return result._replace(error=checked_error(output, np.load(reference), bound))

    return timing


def _load(workload: Workload, options: Options, folder: Path) -> tuple[Step, Program]:
    with Session(
        folder / workload.model,
        phase="decode" if workload.past else None,
        batch=workload.batch,
        seq=None if workload.past or workload.model == RESNET else workload.tokens,
        past=workload.past or None,
        backend=options.backend,
        isolate=False,
    ) as session:
        profile = session.profile
        for key, value in options.settings.items():
            profile = profile.with_setting(key, value)
        compilation = session.compile(profile)
        inputs = session.model.example_inputs(session.workload) | workload.inputs()
    if workload.model == MINILM:
        inputs["token_type_ids"] = np.zeros_like(inputs["input_ids"])
    caches = None
    if workload.past:
        keys, values = workload.caches().astype(np.float32)
        caches = {x.name: keys if "k_cache" in x.name else values for x in states(compilation.hir)}
    backend, program = find_backend(options.backend), compilation.program
    trial = Trial(None, compilation.hir, inputs, workload.past, caches=caches)
    return trial.step(backend.open(), render_program(backend, program)), program


def _timed(step: Step, program: Program) -> Result:
    """With the time on the GPU's clock, and the kernels that take most of it."""
    ms, executable, shares = sustained_ms(step.outputs, SECONDS), step.executable, Counter[str]()
    whole = [seconds for _ in range(5) if (seconds := executable.time_device())]
    if not whole or not (times := executable.time_launches()):
        return Result(ms)
    for launch, seconds in zip(program.launches, times.seconds, strict=True):
        shares[launch.name] += round(max(seconds - times.timer_cost, 0) * 1e9)
    longest = [(name, x / shares.total()) for name, x in shares.most_common(LONGEST_KERNELS)]
    profile = Profile(statistics.median(whole) * 1e3, len(program.launches), longest)
    return Result(ms, profile=profile)
