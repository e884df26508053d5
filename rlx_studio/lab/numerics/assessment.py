"""The assessment of a program's accuracy: the kernels' error, and the profile's cost."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from rlx_studio.ir.backend import Device
from rlx_studio.ir.program import Program
from rlx_studio.ir.rendered import RenderedProgram
from rlx_studio.ir.sampling import NEXT_TOKEN
from rlx_studio.lab.measurement import Accuracy
from rlx_studio.lab.numerics.by_launch import launch_errors, unrounded_outputs
from rlx_studio.lab.numerics.error_metric import EXACT, array_error, relative_error
from rlx_studio.lab.numerics.expectation import Expectation, expect
from rlx_studio.lab.numerics.expert_flips import Arrays, ExpertFlip, near_ties, tap
from rlx_studio.lab.numerics.rounding import lossy_launches, rounds
from rlx_studio.lab.trial import Trial
from rlx_studio.runtime.worker_state import Pausing, WorkerState, without_overflow


class Criteria(NamedTuple):
    """What a step is held to."""

    tapped: RenderedProgram | None = None
    """The program of `Tapping.graph`. Errors by layer need it, and so does a model with routers."""
    max_error: float | None = None
    """The user's bound on the cost."""
    faithful: Program | None = None
    """If a class approximates the model, other than by rounding: the program without it."""
    by_layer: bool = False


class Assessment(NamedTuple):
    accuracy: Accuracy
    outputs: dict[str, float]
    layers: dict[str, float]
    flips: tuple[ExpertFlip, ...]


def assess(
    worker: WorkerState, trial: Trial, program: RenderedProgram, criteria: Criteria
) -> Iterator[Assessment | None]:
    yield (yield from assessment(worker, trial, program, criteria))


def first_wrong_launch(
    worker: WorkerState, trial: Trial, program: RenderedProgram
) -> Iterator[list[int] | None]:
    """The index of the first whose code does not compute its body, if there is one."""
    trial = (yield from worker.once(trial.key, expect(trial))).trial
    outputs = trial.step(worker.device, program).outputs()
    for launch, error in launch_errors(worker.device, trial, program, outputs):
        if error > EXACT:
            yield [program.launches.index(launch)]
            return
        yield None
    yield []


def assessment(
    worker: WorkerState, trial: Trial, program: RenderedProgram, criteria: Criteria
) -> Pausing[Assessment]:
    """Inner values come from the tapped program, which also stores them."""
    expectation = yield from worker.once(trial.key, expect(trial))
    trial, (routing, ends, tapped), expected = expectation
    got = without_overflow(program, trial.step(worker.device, program).outputs())
    lossy = bool(criteria.faithful or lossy_launches(program))
    names = [name for name in got if name != NEXT_TOKEN or not lossy]  # Other logits, other draw.
    allowed = criteria.max_error or EXACT
    unrounded = max(_errors(got, expected, names).values())

    flips, layers = tuple[ExpertFlip, ...](), dict[str, float]()
    if criteria.tapped and (criteria.by_layer or unrounded > allowed):
        yield None
        inner = trial.step(worker.device, criteria.tapped).outputs()
        if routing.differ(inner, expected):
            following, flips = routing.following(tapped, inner, trial.reference)
            expected = following if near_ties(flips, allowed) else expected
        layers = {name: array_error(inner[tap(x)], expected[tap(x)]) for name, x in ends.items()}
    outputs = _errors(got, expected, names)
    distance = max(outputs.values())

    has_cost = lossy or criteria.max_error is not None or _model_rounds(program)
    error = distance
    if has_cost and (unrounded > EXACT or len(names) < len(got)):
        error = yield from _stepwise(worker.device, expectation, program, criteria, got)
    elif edited := {kernel.body for kernel, x in program.kernels.items() if x.source.edited}:
        for _, own in launch_errors(worker.device, trial, program, got, only=edited):
            error = max(error, own)  # The layers after a wrong launch may hide its error.
            yield None
    flipped = sum(flip.tokens for flip in flips)
    accuracy = Accuracy(error, EXACT, flipped, distance if has_cost else None, criteria.max_error)
    return Assessment(accuracy, outputs, layers, flips)


def _stepwise(
    device: Device,
    expectation: Expectation,
    program: RenderedProgram,
    criteria: Criteria,
    got: Arrays,
) -> Pausing[float]:
    """The worse of the compiler's error and that of any launch."""
    trial = expectation.trial
    meant = yield from unrounded_outputs(trial, criteria.faithful or program)
    worst = relative_error(meant, {name: expectation.values[name] for name in meant})
    for _, error in launch_errors(device, trial, program, got):
        worst = max(worst, error)
        yield None
    return worst


def _model_rounds(program: Program) -> bool:
    return any(rounds(node.op) for x in program.launches for node in x.kernel.body.nodes)


def _errors(got: Arrays, expected: Arrays, names: Iterable[str]) -> dict[str, float]:
    return {name: array_error(got[name], expected[name]) for name in names}
