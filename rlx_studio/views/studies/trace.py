"""A step in the Chrome trace format, which Perfetto opens."""

from itertools import accumulate
from typing import Any

from rlx_studio.ir.program import Program
from rlx_studio.lab.measurement import Measurement


def chrome_trace(program: Program, measurement: Measurement) -> dict[str, Any]:
    """Launches are laid end to end: their lengths are measured, but not when each began."""
    step = "step (estimate)" if measurement.estimated else "step"
    step += " (wrong result)" * measurement.wrong
    if measurement.too_noisy:
        step += " (too noisy)"
    events = [
        _name("process_name", 0, str(measurement.adapter)),
        _name("thread_name", 1, "wall"),
        _span(step, 1, 0, measurement.step_ms),
    ]
    if measurement.gpu_ms is not None:
        events += [_name("thread_name", 2, "device"), _span(step, 2, 0, measurement.gpu_ms)]
    if times := measurement.launch_ms:
        clock = " by the host" * measurement.host_clock
        events.append(_name("thread_name", 3, f"launches, timed apart{clock} and laid end to end"))
        starts = accumulate(times, initial=0.0)
        for launch, start, ms in zip(program.launches, starts, times, strict=False):
            facts = {"scope": launch.scope, "classes": list(launch.classes)}
            events.append(_span(launch.name, 3, start, ms) | {"cat": "launch", "args": facts})
    return {"traceEvents": events, "displayTimeUnit": "ms"}


def _name(kind: str, track: int, name: str) -> dict[str, Any]:
    return {"ph": "M", "name": kind, "pid": 1, "tid": track, "args": {"name": name}}


def _span(name: str, track: int, start_ms: float, ms: float) -> dict[str, Any]:
    """Both ends are rounded to nanoseconds, so that neighbours never overlap."""
    start, end = round(start_ms * 1e6), round((start_ms + ms) * 1e6)
    span = {"ts": start / 1e3, "dur": (end - start) / 1e3}
    return {"ph": "X", "name": name, "pid": 1, "tid": track, **span}
