"""Joining a cluster, listing its adapters, and asking Ray for GPUs of a kind."""

import logging
import signal
import socket
import threading
import time
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, NamedTuple

import ray
from ray._private import worker as ray_driver
from ray._private.services import find_node_ids
from ray._private.state import available_resources_per_node
from ray.exceptions import AuthenticationError, GetTimeoutError, RayError, RayTaskError
from ray.util.scheduling_strategies import (
    NodeAffinitySchedulingStrategy,
    PlacementGroupSchedulingStrategy,
)

from rlx_studio.errors import StudioError
from rlx_studio.ir.backend import Adapter, matching
from rlx_studio.process.environment import variables
from rlx_studio.runtime.cluster import node
from rlx_studio.runtime.cluster.actor import DeviceActor
from rlx_studio.runtime.cluster.remote_worker import Lease, give_back

_BRIEFLY = {"RAY_gcs_server_port_wait_time_s": "2"}
"""Ray would offer a wrong token again and again, for 20 s."""
_CONNECT_S = 5
_RELEASE_S = 3
"""How long a GPU that was just given back may still count as taken."""
_RESERVE_S = 5
_START_S = 120
_ACTOR_THREADS = 8


class Offer(NamedTuple):
    """A kind of adapter on a node."""

    adapter: Adapter
    node_id: str
    node: str
    gpus: int
    """All that Ray counts on the node, of whatever kind."""
    by_uuid: bool


class Cluster:
    def __init__(self, address: str) -> None:
        self.address = address
        self._surveyed: dict[tuple[str, str], list[Offer] | StudioError] = {}

    def offers(self, backend: str) -> list[Offer]:
        """GPUs come first. A node that cannot be used is left out, with a warning."""
        nodes = {x["NodeID"]: x for x in ray.nodes() if x["Alive"] and x["Resources"].get("GPU")}
        new = {x: _survey(nodes[x], backend) for x in nodes if (x, backend) not in self._surveyed}
        for node_id, answer in new.items():
            self._surveyed[node_id, backend] = _offers(nodes[node_id], answer)
        found = {x: self._surveyed[x, backend] for x in nodes}
        faults = {x: fault for x, fault in found.items() if isinstance(fault, StudioError)}
        if len(faults) == len(found):
            none = StudioError(f"no node at {self.address} has a GPU; see `ray start --num-gpus`")
            raise next(iter(faults.values()), none)
        for node_id in faults.keys() & new.keys():
            warnings.warn(f"leaving out {faults[node_id]}", stacklevel=1)
        offers = (x for each in found.values() if isinstance(each, list) for x in each)
        return sorted(offers, key=lambda x: (x.adapter.target.software, str(x.adapter), x.node))

    def free(self) -> dict[str, int]:
        """How many GPUs nobody holds, by node id."""
        return {x: int(left.get("GPU", 0)) for x, left in available_resources_per_node().items()}

    def lease(self, backend: str, wanted: str | None) -> Lease:
        """A free adapter. `wanted` is an index into `offers`, or a part of a name."""
        offers = self.offers(backend)
        if wanted is not None:
            offers = [offers[x] for x in matching([x.adapter for x in offers], wanted)]
        best = offers[0].adapter.target.software  # A CPU is no stand-in for a GPU that is in use.
        return self._first_free([x for x in offers if x.adapter.target.software == best])

    def lease_like(self, adapter: Adapter) -> Lease:
        if not (offers := self._like(adapter)):
            raise StudioError(f"no node at {self.address} has another {adapter}")
        return self._first_free(offers)

    def lease_all(self, adapter: Adapter) -> list[Lease]:
        """Every free one like this."""
        vacancies, leases = self._vacancies(self._like(adapter)), []
        pool = ThreadPoolExecutor(len(vacancies) or 1)
        starting = [pool.submit(_start, offer) for offer in vacancies]
        pool.shutdown(wait=False)
        for start in starting:
            try:
                if (lease := start.result()) and lease.adapter == adapter:
                    leases.append(lease)
                elif lease:
                    lease.release()
            except StudioError as error:
                warnings.warn(f"leaving out {error}", stacklevel=1)
        return leases

    def _first_free(self, offers: Sequence[Offer]) -> Lease:
        deadline = time.monotonic() + _RELEASE_S
        while not (vacancies := self._vacancies(offers)) and time.monotonic() < deadline:
            time.sleep(0.1)
        with ExitStack() as unwanted:  # Held meanwhile, or Ray would give the same GPU again.
            for lease in filter(None, map(_start, vacancies)):
                if lease.adapter in (x.adapter for x in offers):
                    return lease
                unwanted.callback(lease.release)
        kinds = " or ".join(dict.fromkeys(str(x.adapter) for x in offers))
        raise StudioError(f"no adapter is free at {self.address}: every {kinds} is in use")

    def _like(self, adapter: Adapter) -> list[Offer]:
        """Those that compile and run as this does: the same card, limits and driver."""
        return [x for x in self.offers(adapter.backend) if x.adapter == adapter]

    def _vacancies(self, offers: Sequence[Offer]) -> list[Offer]:
        """An offer for each free GPU on these nodes."""
        free = self.free()
        return [offer for offer in offers for _ in range(free.pop(offer.node_id, 0))]


@cache
def joined(host: str, port: int) -> Cluster:
    address = f"{host}:{port}"
    if ray.is_initialized():
        if ray.get_runtime_context().gcs_address != f"{socket.gethostbyname(host)}:{port}":
            raise StudioError(f"this process has joined another Ray cluster than {address}")
        return Cluster(address)
    try:  # Ray would go on trying for minutes.
        socket.create_connection((host.strip("[]"), port), _CONNECT_S).close()
    except OSError as error:
        raise StudioError(f"no Ray cluster at {address}: {error.strerror or error}") from error
    if not find_node_ids():  # Ray would wait a minute for one, and then not name the cause.
        remedy = f"ray start --address {address} --num-gpus 0"
        raise StudioError(f"Ray needs a node on this machine too: run `{remedy}`")
    ray_driver._worker_logs_enabled = False  # It would report a lost node on standard output.
    try:
        with _keeping_our_handler(), variables(_BRIEFLY):
            ray.init(address, log_to_driver=False, logging_level=logging.CRITICAL)
    except (RayError, OSError, RuntimeError, ValueError) as error:
        # Of a wrong token, Ray keeps only the text of the traceback.
        if AuthenticationError.__name__ in f"{error!r} {error.__cause__}":
            advice = "set RAY_AUTH_MODE=token, and copy its token to ~/.ray/auth_token"
            raise StudioError(f"the cluster at {address} wants its token: {advice}") from error
        raise StudioError(f"cannot join the Ray cluster at {address}: {error}") from error
    return Cluster(address)


@contextmanager
def _keeping_our_handler() -> Iterator[None]:
    """Ray takes over SIGTERM, by which the TUI saves its edits."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


def _survey(record: dict[str, Any], backend: str) -> Any:
    """It takes no GPU, so that those in use are listed too."""
    release, gpus = node.release(), int(record["Resources"]["GPU"])

    def task() -> object:  # Nested, so that it is sent whole to a node that may lack Studio.
        from rlx_studio.runtime.cluster.node import survey

        return survey(backend, gpus, release)

    there = NodeAffinitySchedulingStrategy(record["NodeID"], soft=False)
    remote = ray.remote(num_cpus=0, max_calls=1, max_retries=0, scheduling_strategy=there)
    return remote(task).remote()


def _offers(record: dict[str, Any], survey: Any) -> list[Offer] | StudioError:
    node_id, gpus = record["NodeID"], int(record["Resources"]["GPU"])
    name = f"{record['NodeManagerHostname']}/{node_id[:6]}"
    try:
        adapters, by_uuid = _answer(survey, name)
    except StudioError as error:
        return error
    return [Offer(adapter, node_id, name, gpus, by_uuid) for adapter in adapters]


def _start(offer: Offer) -> Lease | None:
    """None if another user was quicker. An actor that asked for the GPU itself would just wait."""
    on_the_node = {"ray.io/node-id": offer.node_id}
    reservation = ray.util.placement_group([{"GPU": 1}], bundle_label_selector=[on_the_node])
    with ExitStack() as unless_started:
        unless_started.callback(give_back, reservation)
        if not reservation.wait(_RESERVE_S):
            return None
        actor = ray.remote(
            num_cpus=0,
            num_gpus=1,
            max_concurrency=_ACTOR_THREADS,
            scheduling_strategy=PlacementGroupSchedulingStrategy(reservation),
        )(DeviceActor).remote()
        adapter, gpu = _answer(actor.open.remote(offer.adapter.backend, offer.by_uuid), offer.node)
        unless_started.pop_all()
    return Lease(reservation, actor, adapter, f"GPU {gpu} of node {offer.node}")


def _answer(reference: Any, name: str) -> Any:
    try:
        return ray.get(reference, timeout=_START_S)
    except GetTimeoutError:
        cause = f"it did not answer in {_START_S} s"
    except RayTaskError as error:
        cause = str(error.cause).strip().rpartition("\n")[2]
        if not isinstance(error.cause, StudioError):
            cause = f"it cannot run Studio {node.release()}; install the same ({cause})"
    except RayError as error:
        cause = f"the cluster has lost it ({type(error).__name__})"
    raise StudioError(f"node {name}: {cause}")
