"""Whether comparisons cry wolf on this adapter, and whether they notice a 3% change.

    python -m benchmarks.statistics_check [MODEL]

A program is compared with itself, and then with itself made 3% slower: after each run, the host
spins for 3% of the time that the run took. Exits with 1 if either target is missed.
"""

import argparse
import statistics
import time
from typing import TypeVar

from rlx_studio import Session
from rlx_studio.ir.backend import find_backend, render_program
from rlx_studio.lab.measurement import Change
from rlx_studio.lab.timing.measuring import RAISE_CLOCKS
from rlx_studio.lab.timing.method import Loader, Timed, compare, median_ms
from rlx_studio.lab.trial import Trial
from rlx_studio.runtime.worker_state import Pausing, allocate_state

T = TypeVar("T")

SLOWDOWN = 0.03
MAX_FALSE_ALARMS = 0.03
LEAST_DETECTED = 0.9


def finished(steps: Pausing[T]) -> T:
    while True:
        try:
            next(steps)
        except StopIteration as end:
            result: T = end.value
            return result


def slowed(load: Loader) -> Loader:
    def load_slowed() -> Timed:
        step = load()

        def seconds() -> float:
            start = time.perf_counter()
            end = start + step() * (1 + SLOWDOWN)
            while (now := time.perf_counter()) < end:
                pass
            return now - start

        return seconds

    return load_slowed


def compared(load: Loader, baseline: Loader, count: int) -> list[Change]:
    start = time.perf_counter()
    changes = [finished(compare(load, baseline))[1] for _ in range(count)]
    step_ms = statistics.median(x.baseline_ms for x in changes)
    shift = statistics.median(x.delta_ms / x.baseline_ms for x in changes)
    width = statistics.median((x.high_ms - x.low_ms) / x.baseline_ms for x in changes)
    print(
        f"  step {step_ms:.3f} ms, change {shift:+.2%}, interval {width:.2%} wide,"
        f" {(time.perf_counter() - start) / count:.1f} s a comparison"
    )
    return changes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="minilm-l6")
    parser.add_argument("--same", type=int, default=100, help="comparisons with itself")
    parser.add_argument("--slower", type=int, default=10, help="comparisons with the slower one")
    arguments = parser.parse_args()

    session = Session(arguments.model, isolate=False)
    compilation, step = session.compile(), session.workload
    trial = Trial(None, compilation.hir, session.model.example_inputs(step), step.past)
    device = find_backend("wgpu").open()
    state = allocate_state(device, [compilation.program], trial.state)
    load = trial.loader(device, render_program(find_backend("wgpu"), compilation.program), state)
    finished(median_ms(load(), RAISE_CLOCKS))
    print(f"{session.model.name} · {step} · {device.adapter}")
    print(f"Run without a pause, a step takes {finished(median_ms(load(), RAISE_CLOCKS)):.3f} ms.")

    print("Against itself:")
    alarms = sum(x.measurable for x in compared(load, load, arguments.same))
    print(f"  {alarms} of {arguments.same} reported a change")
    print(f"{SLOWDOWN:.0%} slower:")
    detected = sum(x.low_ms > 0 for x in compared(slowed(load), load, arguments.slower))
    print(f"  {detected} of {arguments.slower} reported it")
    calm = alarms <= MAX_FALSE_ALARMS * arguments.same
    return 0 if calm and detected >= LEAST_DETECTED * arguments.slower else 1


if __name__ == "__main__":
    raise SystemExit(main())
