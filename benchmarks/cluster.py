"""What a cluster costs a toggle, and what it gains a search, on Ray nodes on this machine.

Usage: .ci/loopback python -m benchmarks.cluster [--only toggle|search]    Exits with 1 on a miss.

Both are simulations: the network is loopback, and the search's devices only wait.
"""

import argparse
import os
import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import cast

from benchmarks.figure import Figure, print_table
from benchmarks.loop import TOGGLED
from benchmarks.ray_cluster import RayCluster
from benchmarks.waiting_backend import STEP_S
from rlx_studio import Session
from rlx_studio.lab.cluster_connection import ClusterConnection
from rlx_studio.lab.tuning.timing_cache import FOLDER_VARIABLE
from rlx_studio.process.environment import variables

WORKERS = 8


def toggle(address: str, model: str) -> Iterator[Figure]:
    """Each class is flipped on both sides in turn, so that drift favours neither."""
    with Session(model) as local, Session(model, ray=address) as remote:
        for session in (local, remote):
            session.measure(verify=False)
        pairs = [[_first_timing_ms(x, name) for x in (local, remote)] for name in TOGGLED]
    here, there = map(statistics.median, zip(*pairs, strict=True))
    later = [b - a for a, b in pairs]
    beside = f"local {here:.0f} ms, remote {there:.0f} ms; the worst is {max(later):+.0f} ms"
    what = f"A remote toggle's first timing, after a local one's ({model})"
    yield Figure(what, statistics.median(later), "ms", 100, beside=beside)


def search(address: str, budget: float) -> Iterator[Figure]:
    import ray

    with Session("tiny-llama", backend="waiting", ray=address) as session:
        spread = _raced(session, budget, WORKERS)
        ray.util.placement_group([{"GPU": WORKERS - 1}]).wait()
        alone = _raced(session, budget, 1)
    what = f"Programs raced by {WORKERS} stand-in workers, against one"
    beside = f"{spread} against {alone} in {budget:g} s, at {1e3 * STEP_S:g} ms a step"
    yield Figure(what, spread / alone, "×", 6, at_most=False, beside=beside)


def _first_timing_ms(session: Session, name: str) -> float:
    """The compile is left out: it is local on both sides, and the second would find it cached."""
    start = session.profile
    flipped = start.with_class(name, not start.is_on(name, session.workload.phase))
    compilation, baseline = session.compile(flipped), session.compile(start)
    next(session.measurements(baseline, verify=False))
    session.interrupt()
    session.sources(compilation)
    time.sleep(0.3)
    began = time.perf_counter()
    next(session.measurements(compilation, baseline))
    elapsed = time.perf_counter() - began
    session.interrupt()
    return 1e3 * elapsed


def _raced(session: Session, budget: float, workers: int) -> int:
    """From an empty cache of times."""
    connection = cast(ClusterConnection, session._connection)
    with TemporaryDirectory() as cache, variables({FOLDER_VARIABLE: cache}):
        study = session.tune(budget, both_phases=True)
        if (used := max(len(connection.hosts) for _ in study)) != workers:
            raise SystemExit(f"the search had {used} workers, and not {workers}")
        return study.result().tried


@contextmanager
def _cluster() -> Iterator[str]:
    """Its one node knows the stand-in backend, as this process does."""
    with TemporaryDirectory() as folder, TemporaryDirectory() as hidden:
        (record := Path(folder, "waiting-0.dist-info")).mkdir()
        (record / "METADATA").write_text("Name: waiting\nVersion: 0\n")
        (record / "entry_points.txt").write_text(
            "[rlx_studio.backends]\nwaiting = benchmarks.waiting_backend:WaitingBackend\n"
        )
        sys.path.append(folder)
        path = os.pathsep.join([folder, str(Path(__file__).parents[1])])
        cluster = RayCluster(hidden)
        try:
            cluster.add_node(WORKERS, PYTHONPATH=path, RLX_STUDIO_WEIGHTS=hidden)
            yield cluster.address
        finally:
            import ray

            ray.shutdown()
            cluster.close()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["toggle", "search"])
    parser.add_argument("--model", default="smollm2-135m")
    parser.add_argument("--budget", type=float, default=60)
    arguments, figures = parser.parse_args(), list[Figure]()
    # Or the second side of a toggle would find its shaders built by the first.
    with variables({"MESA_SHADER_CACHE_DISABLE": "true"}), _cluster() as address:
        if arguments.only != "search":
            figures += toggle(address, arguments.model)
        if arguments.only != "toggle":
            figures += search(address, arguments.budget)
    print_table(figures)
    return 0 if all(figure.met for figure in figures) else 1


if __name__ == "__main__":
    raise SystemExit(main())
