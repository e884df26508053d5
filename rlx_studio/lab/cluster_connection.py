"""A connection to a cluster: one adapter for a session, and all of its kind for a study."""

import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any, TypeVar

from rlx_studio.errors import AdapterLostError, StudioError
from rlx_studio.lab.connection import Connection, Lanes, SupersededError
from rlx_studio.runtime.cluster.placement import Cluster
from rlx_studio.runtime.cluster.remote_worker import Lease, RemoteWorker
from rlx_studio.runtime.host import Job

T = TypeVar("T")


class _LaneLostError(Exception):
    """It is no `StudioError`, so that no study takes it for the failure of a candidate."""


class ClusterConnection(Connection):
    host: RemoteWorker

    def __init__(self, cluster: Cluster, lease: Lease) -> None:
        super().__init__(lease.adapter.backend, RemoteWorker(lease))
        self._cluster, self._adapter = cluster, lease.adapter
        self._spares: list[RemoteWorker] = []
        self._lane = threading.local()

    @property
    def hosts(self) -> list[RemoteWorker]:
        return [x for x in (self.host, *self._spares) if not x.lease.lost]

    @property
    def place(self) -> str:
        return self.current_host().lease.place

    def current_host(self) -> RemoteWorker:
        return getattr(self._lane, "host", None) or self.living_host()

    def stream(self, job: Job[T], *arguments: object) -> Iterator[T]:
        try:
            yield from self.current_host().stream(job, *arguments)
        except AdapterLostError as error:
            if hasattr(self._lane, "host"):
                raise _LaneLostError(error) from error
            if not self.hosts:
                raise
            _announce(error)
            yield from self.stream(job, *arguments)

    def on(self, host: RemoteWorker, work: Callable[[], T]) -> T:
        """Every job of `work` goes to this host. The thread must be a lane's own."""
        self._lane.host = host
        return work()

    def living_host(self) -> RemoteWorker:
        """A lost adapter gives way to a spare, or to a free one of the same kind."""
        if (lost := self.host).lease.lost:
            if spares := self.hosts:
                self._spares.remove(spares[0])
                self.host = spares[0]
            else:
                self.host = RemoteWorker(self._replacement(lost.lease))
            lost.close()
        return self.host

    @contextmanager
    def lanes(self) -> Iterator[Lanes[Any]]:
        leases = self._cluster.lease_all(self.adapter)
        self._spares += map(RemoteWorker, leases)
        threads = ThreadPoolExecutor(1 + len(self._spares), thread_name_prefix="lane")
        try:
            yield _SpreadLanes(self, threads)
        finally:
            threads.shutdown(wait=False)
            self._give_back_spares()

    def close(self) -> None:
        self._give_back_spares()
        super().close()

    def _give_back_spares(self) -> None:
        while self._spares:
            self._spares.pop().close()

    def _replacement(self, lost: Lease) -> Lease:
        try:
            return self._cluster.lease_like(lost.adapter)
        except StudioError as error:
            raise SupersededError(f"the cluster lost {lost.place}, and {error}") from error


class _SpreadLanes(Lanes[T]):
    """A thread waits on each actor. The piece of work that a lost one had is done again."""

    def __init__(self, connection: ClusterConnection, threads: ThreadPoolExecutor) -> None:
        self._connection, self._threads = connection, threads
        self._waiting: list[Callable[[], T]] = []
        self._running: dict[Future[T], tuple[RemoteWorker, Callable[[], T]]] = {}

    def submit(self, work: Callable[[], T]) -> list[T]:
        self._waiting.append(work)
        return self._wait(lambda: not self._running or bool(self._idle()))

    def finish(self) -> list[T]:
        return self._wait(lambda: not self._running)

    def _idle(self) -> list[RemoteWorker]:
        busy = [host for host, _ in self._running.values()]
        return [host for host in self._connection.hosts if host not in busy]

    def _wait(self, enough: Callable[[], bool]) -> list[T]:
        results, connection = list[T](), self._connection
        while True:
            if not self._running:
                connection.living_host()
            for host in self._idle()[: len(self._waiting)]:
                work = self._waiting.pop(0)
                self._running[self._threads.submit(connection.on, host, work)] = host, work
            if enough() and not self._waiting:
                return results
            for future in wait(self._running, return_when=FIRST_COMPLETED).done:
                _, work = self._running.pop(future)
                try:
                    results.append(future.result())
                except _LaneLostError as error:
                    _announce(error)
                    self._waiting.append(work)


def _announce(loss: Exception) -> None:
    warnings.warn(f"{loss}; its work is done again elsewhere", stacklevel=1)
