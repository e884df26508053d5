"""The choice of a connection: to a device in this process, in a worker, or on a cluster."""

from rlx_studio.ir.backend import find_backend
from rlx_studio.lab.connection import Connection
from rlx_studio.runtime.cluster import join
from rlx_studio.runtime.host import InProcess, Worker


def connect(
    backend: str,
    adapter: str | None,
    isolate: bool = True,
    niceness: int = 0,
    ray: str | None = None,
    beside: Connection | None = None,
) -> Connection:
    """On a cluster, it shares the adapter of the connection that it is `beside`.

    `isolate` and `niceness` protect this process, so they mean nothing there.
    """
    if ray is None:
        host = Worker(backend, adapter, niceness) if isolate else InProcess(backend, adapter)
        return Connection(backend, host)
    find_backend(backend)
    cluster = join(ray)
    from rlx_studio.lab.cluster_connection import ClusterConnection

    if isinstance(beside, ClusterConnection):
        return ClusterConnection(cluster, beside.living_host().lease)
    return ClusterConnection(cluster, cluster.lease(backend, adapter))
