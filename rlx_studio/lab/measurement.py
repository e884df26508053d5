"""Measurement, Change and Accuracy: the results of timing and checking. Times are in ms."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from rlx_studio.ir.backend import Adapter
from rlx_studio.lab.timing.kernel_times import KernelTime
from rlx_studio.lab.timing.noise import contradictions


@dataclass(frozen=True)
class Change:
    """This step's time less the baseline's, from interleaved runs, with its 99% interval."""

    baseline_ms: float
    delta_ms: float
    low_ms: float
    high_ms: float

    @property
    def measurable(self) -> bool:
        return self.low_ms > 0 or self.high_ms < 0


@dataclass(frozen=True)
class Accuracy:
    """Two answers: whether the kernels computed what the profile asked, and what that costs.

    Each figure is the largest difference in an array, as a fraction of its largest value.
    """

    kernel_error: float
    """Against float64 with the profile's own roundings."""
    kernel_bound: float
    flips: int = 0
    """How many expert choices differed from the reference's."""
    cost: float | None = None
    """The outputs against the unrounded model's. None if nothing rounds and no bound was set."""
    max_error: float | None = None
    """The user's bound on the cost."""

    @property
    def correct(self) -> bool:
        return self.kernel_error <= self.kernel_bound

    @property
    def distance(self) -> float:
        """From the unrounded model, which for an exact profile is the kernels' error."""
        return self.kernel_error if self.cost is None else self.cost

    @property
    def error(self) -> float:
        """The figure that decides: the cost, if it has a bound and the kernels are correct."""
        return self.distance if self.max_error and self.correct else self.kernel_error

    @property
    def bound(self) -> float:
        return self.max_error if self.max_error and self.correct else self.kernel_bound

    @property
    def passed(self) -> bool:
        return self.error <= self.bound


@dataclass(frozen=True)
class Measurement:
    adapter: Adapter
    step_ms: float
    """The wall time of a step, its outputs read back, with no timestamps in it."""
    gpu_ms: float | None
    """The step on the device's own clock, where it has one."""
    launch_ms: tuple[float, ...] | None
    """For each launch, from a run of its own, less `timer_ms`."""
    timer_ms: float
    provisional: bool
    """True for the quick first figure, taken before the clocks have risen."""
    change: Change | None = None
    accuracy: Accuracy | None = None
    estimated: bool = False
    """True if the model is too big for the device, and its distinct layers were timed one at a
    time. The totals are then sums of those, and there is no change and no accuracy."""
    host_clock: bool = False
    """True if there were no timestamps, so the host timed each launch in a submit of its own."""
    edited: frozenset[int] = frozenset()
    """The launches that ran an edited shader."""
    before: Mapping[str, KernelTime] | None = field(default=None, compare=False)
    """The baseline's kernels, timed in turns with these."""

    @property
    def wrong(self) -> bool:
        """Whether these are known to be the times of a wrong result."""
        return self.accuracy is not None and not self.accuracy.correct

    @property
    def unexplained_ms(self) -> float | None:
        """The part of the step on the device that the launches' times do not add up to."""
        if self.launch_ms is None:
            return None
        return (self.step_ms if self.gpu_ms is None else self.gpu_ms) - sum(self.launch_ms)

    @property
    def too_noisy(self) -> tuple[str, ...]:
        """How its times contradict each other, if they do. They come from separate runs, so that
        shows that the machine's speed changed meanwhile."""
        return contradictions(self.step_ms, self.gpu_ms, self.launch_ms or ())
