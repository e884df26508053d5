"""What a compile and a measurement have to say about each box of a picture."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from rlx_studio.compiler.compilation import Compilation
from rlx_studio.compiler.fusion.decision import Decision, Status
from rlx_studio.compiler.layers.folded import RepeatedLaunch
from rlx_studio.ir.regions import in_layer, layer_of
from rlx_studio.lab.measurement import Measurement
from rlx_studio.views.graph.boxes import Box, BoxKind, Picture
from rlx_studio.views.tables.kernels import EDITED


class Annotation(NamedTuple):
    declined: tuple[Decision, ...] = ()
    """A declined site that it is part of, for each class that has one."""
    new: bool = False
    """Whether it is, or runs in, a launch that the baseline does not have."""
    share: float | None = None
    """Its launches' part of the time of all kernels."""
    edited: bool = False
    """Whether its shader is an edited one."""

    @property
    def mark(self) -> str:
        return EDITED * self.edited + "new" * self.new + "✗" * bool(self.declined)


def annotate(
    picture: Picture,
    compilation: Compilation,
    measurement: Measurement | None = None,
    baseline: Compilation | None = None,
    edited: frozenset[int] = frozenset(),
) -> dict[int, Annotation]:
    edited = measurement.edited if measurement else edited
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
            not edited.isdisjoint(box.launches),
        )

    return {box.id: of(box) for box in picture.boxes}


def launches_not_in(other: Compilation, compilation: Compilation) -> Iterator[RepeatedLaunch]:
    """Each with a run of those of its copies that the other compilation lacks."""
    theirs = defaultdict[object, set[int | None]](set)
    for identity, layers in map(_identity_and_layers, other.folded.repeated_launches):
        theirs[identity].update(layers)
    for each in compilation.folded.repeated_launches:
        (identity, layers), start = _identity_and_layers(each), 0
        for shared, run in groupby(layers, theirs[identity].__contains__):
            stop = start + len(list(run))
            if not shared:
                yield each.part(start, stop)
            start = stop


def _identity_and_layers(each: RepeatedLaunch) -> tuple[object, Sequence[int | None]]:
    launch, layer = each.launch, layer_of(each.launch.scope)
    if layer is None:
        return (launch.scope, launch.name, launch.classes), [None] * len(each.indices)
    return (in_layer(launch.scope, 0), launch.name, launch.classes), each.copies.layers(layer)
