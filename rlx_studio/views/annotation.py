"""What a compile and a measurement have to say about each box of a picture."""

from collections.abc import Iterable
from typing import NamedTuple

from rlx_studio.compiler.compilation import Compilation
from rlx_studio.compiler.fusion.decision import Status
from rlx_studio.ir.program import Launch
from rlx_studio.lab.measurement import Measurement
from rlx_studio.views.boxes import Picture


class Annotation(NamedTuple):
    declined: bool = False
    """Whether it is part of a site that was declined."""
    new: bool = False
    """Whether it is a launch that the baseline does not have."""
    share: float | None = None
    """Its launches' part of the time of all kernels."""

    @property
    def mark(self) -> str:
        return "new" * self.new + "✗" * self.declined


def annotate(
    picture: Picture,
    compilation: Compilation,
    measurement: Measurement | None = None,
    baseline: Compilation | None = None,
) -> dict[int, Annotation]:
    declined = {n for x in compilation.decisions if x.status is Status.DECLINED for n in x.origin}
    new = set(launches_not_in(baseline, compilation)) if baseline else set()
    times = (measurement and measurement.launch_ms) or ()
    total = sum(times)
    return {
        box.id: Annotation(
            not declined.isdisjoint(box.origin),
            not new.isdisjoint(box.launches),
            sum(times[x] for x in box.launches) / total if box.launches and total > 0 else None,
        )
        for box in picture.boxes
    }


def launches_not_in(other: Compilation, compilation: Compilation) -> Iterable[int]:
    theirs = set(map(_identity, other.program.launches))
    return (i for i, x in enumerate(compilation.program.launches) if _identity(x) not in theirs)


def _identity(launch: Launch) -> tuple[str, str]:
    return launch.scope, launch.name
