"""A session's connection to a device: the backend, the host that runs jobs, and the target."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Generic, TypeVar

from rlx_studio.errors import NoAdapterError, StudioError
from rlx_studio.ir.backend import Adapter, find_backend
from rlx_studio.ir.target import Target
from rlx_studio.runtime import jobs
from rlx_studio.runtime.host import Host, Job

T = TypeVar("T")


class SupersededError(StudioError):
    """The device was given a newer request, or closed, or lost with none to replace it."""


class Lanes(Generic[T]):
    """Runs a study's independent pieces of work. Here there is one device, so each is done at once.

    All the jobs of one piece run on one device, so its times can be compared.
    """

    def submit(self, work: Callable[[], T]) -> list[T]:
        """Start it, and wait until a device is free for more. Gives what finished meanwhile."""
        return [work()]

    def finish(self) -> list[T]:
        """Wait for the rest."""
        return []


class Connection:
    """The device starts to open at once, in the background if it has a process of its own."""

    def __init__(self, backend: str, host: Host) -> None:
        self.backend, self.host = find_backend(backend), host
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

    @property
    def place(self) -> str:
        """Which device of a cluster this thread's jobs run on."""
        return ""

    def current_host(self) -> Host:
        """Where this thread's jobs go."""
        return self.host

    def stream(self, job: Job[T], *arguments: object) -> Iterator[T]:
        return self.host.stream(job, *arguments)

    def call(self, job: Job[T], *arguments: object) -> T:
        """The job's first result."""
        for result in self.stream(job, *arguments):
            return result
        raise SupersededError("the session was closed, or the device was given a newer request")

    def lanes(self) -> AbstractContextManager[Lanes[Any]]:
        """For a study whose pieces of work could run side by side."""
        return nullcontext(Lanes())

    def close(self) -> None:
        self.host.close()
