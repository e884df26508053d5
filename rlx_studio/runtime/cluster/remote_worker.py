"""The host whose worker is on another machine, behind an actor."""

import itertools
import pickle
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import ray
from ray.exceptions import RayError, RayTaskError

from rlx_studio.errors import AdapterLostError, DeviceError, StudioError
from rlx_studio.ir.backend import Adapter
from rlx_studio.runtime.cluster import weights
from rlx_studio.runtime.host import Job

T = TypeVar("T")

_CHUNKS_IN_FLIGHT = 3


def give_back(reservation: Any) -> None:
    """This ends its actor too. Once Ray has shut down, a call to it would start a cluster."""
    if ray.is_initialized():
        ray.util.remove_placement_group(reservation)


class Lease:
    """An actor with its reserved GPU. Ray ends both with this process, if nothing has by then."""

    def __init__(self, reservation: Any, actor: Any, adapter: Adapter, place: str) -> None:
        self.actor, self.adapter, self.place = actor, adapter, place
        self.release = weakref.finalize(self, give_back, reservation)
        self.tickets = itertools.count()
        self.users = weakref.WeakSet["RemoteWorker"]()
        self.lost = False
        self._on_node: set[str] = set()
        self._sending = threading.Lock()

    def send_weights(self, message: weights.Message) -> None:
        with self._sending:
            if unknown := list(message.chunks.keys() - self._on_node):
                lacking, sent = ray.get(self.actor.lacking.remote(unknown)), []
                for weight in {message.chunks[digest] for digest in lacking}:
                    for digest, chunk in weights.chunks_of(weight):
                        if digest in lacking:
                            lacking.remove(digest)
                            sent.append(self.actor.keep.remote(chunk))
                        if len(sent) > _CHUNKS_IN_FLIGHT:
                            ray.get(sent.pop(0))
                ray.get(sent)
                self._on_node.update(unknown)

    def doubt_weights(self) -> None:
        """Ask the node again what it has, as after a failure that a lost chunk could explain."""
        self._on_node = set()


class RemoteWorker:
    """One user of a lease. The last to close gives the GPU back."""

    def __init__(self, lease: Lease) -> None:
        self.lease = lease
        lease.users.add(self)

    def stream(self, job: Job[T], *arguments: object) -> Iterator[T]:
        lease = self.lease
        ticket, message = next(lease.tickets), weights.pack((job, arguments))
        with self._noticing_loss():
            lease.send_weights(message)
            for reference in lease.actor.run.remote(ticket, message.pickled):
                if isinstance(reply := pickle.loads(ray.get(reference)), Exception):
                    lease.doubt_weights()
                    raise reply
                yield reply

    def begin(self, job: Job[T]) -> None:
        """Nothing is left to start early: a lease comes with its worker running."""

    def interrupt(self) -> None:
        self.lease.actor.interrupt.remote(next(self.lease.tickets))

    def abort(self) -> None:
        self.lease.actor.abort.remote()

    def close(self) -> None:
        if self in self.lease.users:
            self.lease.users.remove(self)
            if not self.lease.users:
                self.lease.release()

    @contextmanager
    def _noticing_loss(self) -> Iterator[None]:
        """A job that is cut short by `close` just ends, as it does in a local worker."""
        lease = self.lease
        try:
            yield
        except RayTaskError as error:
            kind = StudioError if isinstance(error.cause, StudioError) else DeviceError
            raise kind(f"on {lease.place}: {error.cause}") from None
        except RayError as error:
            if self in lease.users:
                lease.lost = True
                raise AdapterLostError(f"the cluster lost {lease.place}") from error
