"""Noise detection: times that cannot all be true mark a run as too noisy."""

from collections.abc import Sequence

TIMED_APART = 1.25
"""Kernels that are timed apart cannot overlap, so their sum may be this many times the whole."""


def contradictions(
    step_ms: float, gpu_ms: float | None, launch_ms: Sequence[float]
) -> tuple[str, ...]:
    whole_ms = min(step_ms, gpu_ms or step_ms)
    checks = {
        "the device's time is above the step's": (gpu_ms or 0) > step_ms,
        "a kernel's time is above the step's": any(ms > step_ms for ms in launch_ms),
        "the kernels add up to far more than the whole": sum(launch_ms) > TIMED_APART * whole_ms,
        "a kernel took no time": any(ms <= 0 for ms in launch_ms),
    }
    return tuple(contradiction for contradiction, found in checks.items() if found)
