"""The wires between two ranks: down from a box, along a track, and down into each reader."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple


class Span(NamedTuple):
    """The columns of a box, or the one column of its result passing through a rank."""

    box: int
    first: int
    last: int

    @property
    def centre(self) -> int:
        return (self.first + self.last + 1) // 2

    @property
    def ports(self) -> range:
        """Where a wire can attach: anywhere but at a corner."""
        inset = self.last > self.first
        return range(self.first + inset, self.last + 1 - inset)


class Net(NamedTuple):
    """All the wires that carry one box's result."""

    box: int
    start: int
    ends: tuple[tuple[int, int], ...]
    """A column, and the box that it leads to."""
    track: int = -1
    """The row of its horizontal run, or -1 if it goes straight down."""

    @property
    def reach(self) -> range:
        columns = [self.start, *(column for column, _ in self.ends)]
        return range(min(columns), max(columns) + 1)


def route(links: Sequence[tuple[Span, Span]]) -> list[Net]:
    readers: dict[Span, list[Span]] = defaultdict(list)
    for above, below in links:
        readers[above].append(below)
    starts = {above: _start(above, belows) for above, belows in readers.items()}
    taken = set(starts.values())
    ends: dict[Span, list[tuple[int, int]]] = defaultdict(list)
    for above, below in sorted(links, key=lambda link: abs(starts[link[0]] - link[1].centre)):
        end = _end(starts[above], below, taken)
        taken.add(end)
        ends[above].append((end, below.box))
    return _assign_tracks([Net(above.box, starts[above], tuple(ends[above])) for above in readers])


def _start(above: Span, readers: list[Span]) -> int:
    """The middle of the box, unless another port lets its only wire go straight down."""
    facing = [x for x in above.ports if len(readers) == 1 and x in readers[0].ports]
    return min(facing, key=lambda x: abs(x - above.centre), default=above.centre)


def _end(start: int, below: Span, taken: set[int]) -> int:
    """Straight down if that meets the box; otherwise a free port on the near side."""
    if start in below.ports:
        return start
    quarter = len(below.ports) // 4
    aim = below.centre + (quarter if start > below.centre else -quarter)
    return min(below.ports, key=lambda x: (x in taken, bool({x - 1, x + 1} & taken), abs(x - aim)))


def _assign_tracks(nets: list[Net]) -> list[Net]:
    """A net that ends in the column where another starts must turn below that one."""

    def follows(net: Net, other: Net) -> bool:
        return other is not net and any(end == other.start for end, _ in net.ends)

    placed = [net for net in nets if len(net.reach) == 1]
    waiting = sorted((net for net in nets if len(net.reach) > 1), key=lambda net: len(net.reach))
    while waiting:
        ready = (net for net in waiting if not any(follows(net, other) for other in waiting))
        net = next(ready, waiting[0])
        waiting.remove(net)
        track = max((other.track + 1 for other in placed if follows(net, other)), default=0)
        while any(o.track == track and set(o.reach) & set(net.reach) for o in placed):
            track += 1
        placed.append(net._replace(track=track))
    return placed
