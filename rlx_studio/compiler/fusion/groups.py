"""Which nodes share a launch, and whether more of them legally can."""

import heapq
from array import array
from bisect import bisect_left
from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

from rlx_studio.compiler.kernels.dataflow import Dataflow
from rlx_studio.ir.int8 import Quantise


class Group(NamedTuple):
    members: tuple[int, ...]
    """In graph order."""
    classes: tuple[str, ...] = ()
    """Those whose merges made it."""
    chained: bool = False
    """Whether it may run as several stages."""


class Groups:
    """Starts with a launch for every node that needs one."""

    def __init__(self, flow: Dataflow) -> None:
        self.flow = flow
        self._of = {
            node: Group((node,), chained=isinstance(flow.graph[node].op, Quantise))
            for node in flow.launching
        }
        self._spanned_until = array("i", range(len(flow.graph.nodes)))

    def __contains__(self, node: int) -> bool:
        return node in self._of

    def of(self, node: int) -> Group:
        return self._of[node]

    def union(self, nodes: Iterable[int], chained: bool) -> Group:
        """What merging these nodes would give."""
        members, classes, chains = zip(*map(self._of.__getitem__, nodes), strict=True)
        return Group(
            tuple(sorted(set(chain(*members)))),
            tuple(dict.fromkeys(chain(*classes))),
            chained or any(chains),
        )

    def add(self, group: Group) -> None:
        first, last = group.members[0], group.members[-1]
        self._of.update(dict.fromkeys(group.members, group))
        stop = bisect_left(self._spanned_until, last, first, last)  # It never falls.
        self._spanned_until[first:stop] = array("i", [last]) * (stop - first)

    def cycle_through(self, members: tuple[int, ...]) -> int | None:
        """A node outside `members` that would have to run both after and before them."""
        horizon = members[-1]
        while self._spanned_until[horizon] > horizon:
            horizon = self._spanned_until[horizon]
        consumers, inside = self.flow.consumers, set(members)
        pending = [x for member in members for x in consumers[member] if x not in inside]
        visited: set[int] = set()
        while pending:
            node = pending.pop()
            if node <= horizon and node not in visited:
                if not inside.isdisjoint(consumers[node]):
                    return node
                visited.add(node)
                pending += (*self._of[node].members, *consumers[node])
        return None

    def in_order(self) -> list[Group]:
        """Every group after those that it reads, and otherwise in graph order."""
        groups = {group.members[-1]: group for group in self._of.values()}
        waiting = dict.fromkeys(groups, 0)
        following: dict[int, set[int]] = {}
        for last, group in groups.items():
            readers = (x for member in group.members for x in self.flow.consumers[member])
            following[last] = {self._of[reader].members[-1] for reader in readers} - {last}
            for later in following[last]:
                waiting[later] += 1
        ready, ordered = sorted(last for last, count in waiting.items() if not count), []
        while ready:
            last = heapq.heappop(ready)
            ordered.append(groups[last])
            for later in following[last]:
                waiting[later] -= 1
                if not waiting[later]:
                    heapq.heappush(ready, later)
        assert len(ordered) == len(groups), "a merge closed a cycle"
        return ordered
