"""Adapters on other machines. Ray places the workers, carries their messages and notices losses.

Ray is imported only by `actor`, `remote_worker` and `placement`, and `join` is the way to those.
"""

from typing import TYPE_CHECKING

from rlx_studio.errors import StudioError

if TYPE_CHECKING:
    from rlx_studio.runtime.cluster.placement import Cluster


def join(address: str) -> "Cluster":
    """Ray would start a cluster for some words, or guess one, so only HOST:PORT is taken."""
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and int(port) < 1 << 16) or "/" in host:
        raise StudioError(f"a Ray cluster is named by its head's HOST:PORT, not by {address!r}")
    try:
        from rlx_studio.runtime.cluster.placement import joined
    except ModuleNotFoundError as error:
        raise StudioError("a cluster needs Ray: pip install 'rlx-studio[ray]'") from error
    return joined(host, int(port))
