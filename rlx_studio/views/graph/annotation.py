"""What a compile and a measurement have to say about each box of a picture."""

from collections.abc import Iterator
from typing import NamedTuple

from rlx_studio.compiler.compilation import Compilation
from rlx_studio.compiler.fusion.decision import Decision, Status
from rlx_studio.compiler.layers.folded import RepeatedLaunch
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
    sites = compilation.folded.repeated_decisions
    declined = [x for x in sites if x.decision.status is Status.DECLINED]
    added = list(launches_not_in(baseline, compilation)) if baseline else []
    new = {index for each in added for index in each.indices}
    moved = frozenset[int]().union(*(each.origin for each in added))
    times = (measurement and measurement.launch_ms) or ()
    total = sum(times)

    def of(box: Box) -> Annotation:
        if box.kind in (BoxKind.INPUT, BoxKind.OUTPUT):
            return Annotation()
        near = (x.decision for x in declined if box.takes_part_in(x))
        return Annotation(
            tuple({x.class_id: x for x in near}.values()),
            not (new.isdisjoint(box.launches) if box.launches else moved.isdisjoint(box.origin)),
            sum(times[x] for x in box.launches) / total if box.launches and total > 0 else None,
        )

    return {box.id: of(box) for box in picture.boxes}


def launches_not_in(other: Compilation, compilation: Compilation) -> Iterator[RepeatedLaunch]:
    """Each with just one of its copies."""
    theirs = {x for each in other.folded.repeated_launches for x in _identities(each)}
    for each in compilation.folded.repeated_launches:
        yield from (each.part(i, i + 1) for i, x in enumerate(_identities(each)) if x not in theirs)


def _identities(each: RepeatedLaunch) -> list[object]:
    launch = each.launch
    return [(scope, launch.name, launch.classes) for scope in each.copies.scopes(launch.scope)]
