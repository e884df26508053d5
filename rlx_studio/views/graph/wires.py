"""The wires between two ranks: down from a box, along a track, and down into each reader."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import count
from typing import NamedTuple


class WireSpan(NamedTuple):
    """The columns of a box, or the one column of its result passing through a rank."""

    box: int
    first: int
    last: int

    @property
    def centre(self) -> int:
        return (self.first + self.last + 1) // 2

    @property
    def ports(self) -> range:
        """Where a wire can attach: anywhere but at or beside a corner."""
        inset = min(2, (self.last - self.first) // 2)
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


def route(links: Sequence[tuple[WireSpan, WireSpan]]) -> list[Net]:
    """No two nets share a column, so wires can cross but never run along each other."""
    readers: dict[WireSpan, list[WireSpan]] = defaultdict(list)
    for above, below in links:
        readers[above].append(below)
    passing = {below.first: below.box for _, below in links if below.first == below.last}
    starts = {above: _start(above, belows, passing) for above, belows in readers.items()}
    taken = set(starts.values())
    ends: dict[WireSpan, list[tuple[int, int]]] = defaultdict(list)
    for above, below in sorted(links, key=lambda link: abs(starts[link[0]] - link[1].centre)):
        end = _end(starts[above], below, taken)
        taken.add(end)
        ends[above].append((end, below.box))
    return _assign_tracks([Net(above.box, starts[above], tuple(ends[above])) for above in readers])


def _start(above: WireSpan, readers: list[WireSpan], passing: dict[int, int]) -> int:
    """The middle of the box, unless another port lets its only wire go straight down."""
    free = [x for x in above.ports if passing.get(x, above.box) == above.box]
    facing = [x for x in free if len(readers) == 1 and x in readers[0].ports]
    return min(facing or free, key=lambda x: abs(x - above.centre))


def _end(start: int, below: WireSpan, taken: set[int]) -> int:
    """Straight down if that meets the box; otherwise a free port on the near side."""
    if start in below.ports:
        return start
    quarter = len(below.ports) // 4
    aim = below.centre + (quarter if start > below.centre else -quarter)
    return min(below.ports, key=lambda x: (x in taken, bool({x - 1, x + 1} & taken), abs(x - aim)))


def _assign_tracks(nets: list[Net]) -> list[Net]:
    """Short runs first, each on the highest track that has room."""
    placed: list[Net] = []
    for net in sorted(nets, key=lambda net: len(net.reach)):
        busy = {other.track for other in placed if not set(other.reach).isdisjoint(net.reach)}
        free = next(track for track in count() if track not in busy)
        placed.append(net._replace(track=free) if len(net.reach) > 1 else net)
    return placed
