"""Times from another device, as a bundle's page saves them."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from rlx_studio.errors import StudioError
from rlx_studio.ir.backend import Adapter
from rlx_studio.lab.measurement import Accuracy, Measurement
from rlx_studio.models.model import Model, Workload
from rlx_studio.profile.adapter_sets import ANY_ADAPTER
from rlx_studio.profile.compile_profile import CompileProfile
from rlx_studio.profile.targets import NamedTarget, read_record


class MeasuredStep(NamedTuple):
    workload: Workload
    shapes: dict[str, tuple[int, ...]]
    """Of its inputs."""
    fingerprint: str
    measurement: Measurement

    def workloads(self, model: Model) -> Iterator[Workload]:
        """What it may have been built from: its lengths, or sample inputs."""
        step = self.workload
        for seq in (None, step.seq):
            with suppress(StudioError):
                own = model.workload(step.phase, step.batch, seq, step.past)
                yield model.guarded(replace(own, capacity=step.capacity))
        with suppress(StudioError):
            yield model.bind_cached({name: np.zeros(x) for name, x in self.shapes.items()})[0]


@dataclass(frozen=True)
class Measured:
    path: Path
    target: NamedTarget
    """What the bundle was compiled for, which need not be the device's own target."""
    profile: CompileProfile
    steps: tuple[MeasuredStep, ...]

    @classmethod
    def read(cls, path: Path) -> Self:
        record = read_record(path)
        name, own = NamedTarget.from_record(record, path)
        try:
            adapter = Adapter("browser", name, "WebGPU", own)
            target = NamedTarget.from_record(record["compiled_for"], path)
            steps = tuple(_step(x, adapter, record["sample"]) for x in record["programs"].values())
            profile = CompileProfile.from_toml_str(record["profile"]).for_adapter(ANY_ADAPTER)
            return cls(path, target, profile, steps)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise StudioError(
                f"{path} is not a file of times that a bundle's page saved ({error!r})"
            ) from None

    def of(self, fingerprint: str) -> Measurement | None:
        """Times hold only for the very program that was timed."""
        return next((x.measurement for x in self.steps if x.fingerprint == fingerprint), None)


def _step(record: Any, adapter: Adapter, sample: Any) -> MeasuredStep:
    gpu_ms, launch_ms = record["gpu_ms"], record["launch_ms"]
    error = math.inf if sample["error"] is None else float(sample["error"])
    measurement = Measurement(
        adapter,
        float(record["step_ms"]),
        None if gpu_ms is None else float(gpu_ms),
        tuple(map(float, launch_ms)),
        timer_ms=0.0,
        provisional=False,
        accuracy=Accuracy(error, float(sample["bound"])),
        host_clock=gpu_ms is None,
    )
    step = record["step"]
    batch, seq, past, capacity = (int(step[x]) for x in ("batch", "seq", "past", "capacity"))
    workload = Workload(step["phase"], batch, seq, past, capacity)
    shapes = {name: tuple(map(int, shape)) for name, shape in record["shapes"].items()}
    return MeasuredStep(workload, shapes, record["fingerprint"], measurement)
