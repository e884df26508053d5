"""The results as the two Markdown tables of docs/performance.md."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from benchmarks.serving.contender import Result
from benchmarks.serving.workloads import PEERS, Workload


class Row(NamedTuple):
    workload: Workload
    results: Mapping[str, Result]
    """By contender. The time of one that failed is NaN."""

    @property
    def ratio(self) -> float:
        ours, theirs = self.workload.options[0].backend, self.workload.peers[0]
        return self.results[theirs].ms / self.results[ours].ms

    @property
    def met(self) -> bool:
        return self.ratio >= self.workload.target

    @property
    def complete(self) -> bool:
        return not any(math.isnan(x.ms) for x in self.results.values())


def times(rows: Iterable[Row]) -> str:
    def cells(row: Row) -> list[str]:
        spans = (_ms(row.results[x].ms) if x in row.results else "" for x in contenders)
        speed = "" if math.isnan(row.ratio) else f"{row.ratio:.2f}× {row.workload.peers[0]}'s"
        target = f"{row.workload.target:.2f}×, {'met' if row.met else '**missed**'}"
        return [row.workload.title, *spans, speed, target]

    contenders = "dawn", "wgpu", *PEERS
    headings = ["Workload", "Studio on Dawn", "Studio on wgpu", *PEERS, "Speed", "Target"]
    return _markdown(headings, map(cells, rows))


def profiles(rows: Iterable[Row]) -> str:
    def cells() -> Iterator[list[str]]:
        for workload, results in rows:
            for backend, _ in workload.options:
                ms, error, profile = results[backend]
                if profile:
                    kernels = (f"`{name}` {share:.0%}" for name, share in profile.longest)
                    spans = _ms(profile.device_ms), _ms(ms - profile.device_ms)
                    figures = f"{error:.0e}", *spans, str(profile.launches)
                    yield [workload.title, backend, *figures, ", ".join(kernels)]

    headings = "Workload", "Backend", "Error", "GPU", "Host and transfers", "Launches"
    return _markdown([*headings, "Longest kernels"], cells())


def _ms(ms: float) -> str:
    return "failed" if math.isnan(ms) else f"{ms:.{2 if ms < 10 else 1}f} ms"


def _markdown(headings: list[str], rows: Iterable[list[str]]) -> str:
    first, *others = (
        "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"
        for cells in (headings, *rows)
    )
    return "\n".join([first, "|---" * len(headings) + "|", *others])
