"""The actor that holds one GPU for one user. It supervises a worker, as a local session does."""

import pickle
import threading
from collections.abc import Iterator

import ray

from rlx_studio.ir.backend import Adapter
from rlx_studio.runtime.cluster import node, weights
from rlx_studio.runtime.host import Worker
from rlx_studio.runtime.jobs import describe
from rlx_studio.runtime.worker_state import WorkerState


class DeviceActor:
    """Its methods run on threads, so that a newer request can reach a worker that is busy."""

    def __init__(self) -> None:
        self._newest, self._ordering = -1, threading.Lock()

    def open(self, backend: str, by_uuid: bool) -> tuple[Adapter, str]:
        """The adapter, and Ray's name for its GPU."""
        (gpu,) = map(str, ray.get_gpu_ids())
        self._worker = Worker(backend, node.uuid_of(gpu) if by_uuid else None)
        (adapter,) = self._worker.stream(describe)
        return adapter, gpu

    def lacking(self, digests: list[str]) -> set[str]:
        return weights.lacking(digests)

    def keep(self, chunk: bytes) -> None:
        weights.keep(chunk)

    def run(self, ticket: int, message: bytes) -> Iterator[bytes]:
        """Each result, or an exception, pickled. A request that was overtaken gives nothing."""
        with self._ordering:
            if ticket < self._newest:
                return
            self._newest, replies = ticket, self._worker.request(_unpacked, (message,))
        while (reply := replies.get()) is not None:
            if isinstance(reply, Exception):
                yield pickle.dumps(reply)
                return
            yield reply

    def interrupt(self, ticket: int) -> None:
        with self._ordering:
            if ticket > self._newest:
                self._newest = ticket
                self._worker.interrupt()

    def abort(self) -> None:
        self._worker.abort()


def _unpacked(worker: WorkerState, message: bytes) -> Iterator[bytes | None]:
    job, arguments = pickle.loads(message)
    for item in job(worker, *arguments):
        yield None if item is None else pickle.dumps(item)
