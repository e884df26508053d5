"""What a compile and a measurement have to say about each box of a picture."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from rlx_studio.compiler.compilation import Compilation
from rlx_studio.compiler.fusion.decision import Decision, Status
from rlx_studio.ir.program import Launch
from rlx_studio.lab.measurement import Measurement
from rlx_studio.views.graph.boxes import Box, BoxKind, Picture


class Annotation(NamedTuple):
    declined: tuple[Decision, ...] = ()
    """A declined site that it is part of, for each class that has one."""
    new: bool = False
    """Whether it is, or runs in, a launch that the baseline does not have."""
    share: float | None = None
    """Its launches' part of the time of all kernels."""

    @property
    def mark(self) -> str:
        return "new" * self.new + "✗" * bool(self.declined)


def annotate(
    picture: Picture,
    compilation: Compilation,
    measurement: Measurement | None = None,
    baseline: Compilation | None = None,
) -> dict[int, Annotation]:
    declined: dict[int, list[Decision]] = defaultdict(list)
    for decision in compilation.decisions:
        for node in decision.origin if decision.status is Status.DECLINED else ():
            declined[node].append(decision)
    new = set(launches_not_in(baseline, compilation)) if baseline else set()
    moved = {node for index in new for node in compilation.program.launches[index].origin}
    times = (measurement and measurement.launch_ms) or ()
    total = sum(times)

    def of(box: Box) -> Annotation:
        if box.kind in (BoxKind.INPUT, BoxKind.OUTPUT):
            return Annotation()
        near = (x for node in sorted(box.origin & declined.keys()) for x in declined[node])
        return Annotation(
            tuple({x.class_id: x for x in near if box.takes_part_in(x)}.values()),
            not (new.isdisjoint(box.launches) if box.launches else moved.isdisjoint(box.origin)),
            sum(times[x] for x in box.launches) / total if box.launches and total > 0 else None,
        )

    return {box.id: of(box) for box in picture.boxes}


def launches_not_in(other: Compilation, compilation: Compilation) -> Iterable[int]:
    theirs = set(map(_identity, other.program.launches))
    return (i for i, x in enumerate(compilation.program.launches) if _identity(x) not in theirs)


def _identity(launch: Launch) -> object:
    return launch.scope, launch.name, launch.classes
