"""A session's connection to a device: the backend, the host that runs jobs, and the target."""

import threading
from typing import TypeVar

from rlx_studio.errors import NoAdapterError, StudioError
from rlx_studio.ir.backend import Adapter, find_backend
from rlx_studio.ir.target import Target
from rlx_studio.runtime import jobs
from rlx_studio.runtime.host import Host, InProcess, Job, Worker

T = TypeVar("T")


class SupersededError(StudioError):
    """The device was given a newer request, or closed."""


class Connection:
    """The device starts to open at once, in the background if it has a process of its own."""

    def __init__(self, backend: str, adapter: str | None, isolate: bool, niceness: int) -> None:
        self.backend = find_backend(backend)
        self.host: Host = (
            Worker(backend, adapter, niceness) if isolate else InProcess(backend, adapter)
        )
        self._adapter: Adapter | NoAdapterError | None = None
        self._opening = threading.Lock()
        self.host.begin(jobs.describe)

    @property
    def adapter(self) -> Adapter:
        """Raises `NoAdapterError` if the backend has nothing to run on."""
        with self._opening:
            if self._adapter is None:
                try:
                    self._adapter = self.call(jobs.describe)
                except NoAdapterError as error:
                    self._adapter = error
            if isinstance(self._adapter, NoAdapterError):
                raise self._adapter
            return self._adapter

    @property
    def target(self) -> Target:
        """What everything is compiled for. With no adapter, it is what WebGPU guarantees."""
        try:
            return self.adapter.target
        except NoAdapterError:
            return Target()

    def call(self, job: Job[T], *arguments: object) -> T:
        """The job's first result."""
        for result in self.host.stream(job, *arguments):
            return result
        raise SupersededError("the session was closed, or the device was given a newer request")
