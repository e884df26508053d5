"""A real Ray cluster on this machine, in a process of its own, which cannot see one folder.

Nothing here starts outside `.ci/loopback`.
"""

import json
import os
import secrets
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

_SETTINGS = {
    "worker_niceness": 0,
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 300,
    "prestart_worker_first_driver": False,
    "enable_metrics_collection": False,
}
"""A busy machine does not starve the workers, a lost node is noticed soon, and little else runs."""


def require_loopback() -> None:
    config = Path.home() / "ray_bootstrap_config.yaml"
    variables = ("RAY_USAGE_STATS_ENABLED", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER")
    if not (
        [name for _, name in socket.if_nameindex()] == ["lo"]
        and Path("/etc/resolv.conf").read_text().split() == ["nameserver", "127.0.0.1"]
        and config.is_file()
        and config.read_text().strip() == "provider: {type: local}"
        and all(os.environ.get(name) == "0" for name in variables)
    ):
        raise RuntimeError("Ray would contact other machines: run this under .ci/loopback")


class RayCluster:
    """It asks for a token, which it leaves in HOME. The first node is the head."""

    def __init__(self, hidden: Path | str) -> None:
        require_loopback()
        hiding = 'mount -t tmpfs none "$0" && exec "$@"'
        command = ["unshare", "--mount", "sh", "-c", hiding, str(hidden)]
        command += [sys.executable, "-P", __file__]
        (token := Path.home() / ".ray" / "auth_token").parent.mkdir(exist_ok=True)
        token.write_text(secrets.token_hex())
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)

    def add_node(self, gpus: int = 1, **variables: object) -> str:
        """Gives its id."""
        node, self.address = self._ask("add", gpus, {x: str(y) for x, y in variables.items()})
        return node

    def remove_node(self, node: str) -> None:
        self._ask("remove", node)

    def close(self) -> None:
        self._process.communicate()

    def _ask(self, *request: object) -> list[str]:
        assert self._process.stdout
        print(json.dumps(request), file=self._process.stdin, flush=True)
        if not (line := self._process.stdout.readline()):
            raise RuntimeError("the cluster's process has ended; its standard error says why")
        answer: list[str] = json.loads(line)
        return answer


def _start_node(cluster: Any, gpus: int, attempts: int = 4) -> Any:
    """Ray gives a node a fixed time to start in, which a busy machine may not keep."""
    try:
        return cluster.add_node(
            num_cpus=1,
            num_gpus=gpus,
            include_dashboard=False,
            include_log_monitor=False,
            no_monitor=True,
            object_store_memory=100 << 20,
            _system_config={} if cluster.head_node else dict(_SETTINGS),
        )
    except Exception as error:
        if attempts == 1 or "timed out" not in str(error).lower():
            raise
    return _start_node(cluster, gpus, attempts - 1)


def _serve() -> None:
    require_loopback()
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    from ray.cluster_utils import Cluster

    from rlx_studio.process.environment import variables

    cluster, nodes = Cluster(), {}
    try:
        for line in sys.stdin:
            match json.loads(line):
                case "add", gpus, environment:
                    with variables(environment):
                        node = _start_node(cluster, gpus)
                    nodes[name := node.node_id] = node
                case "remove", name:
                    cluster.remove_node(nodes.pop(name), allow_graceful=False)
                    while any(
                        x["Alive"] and x["NodeID"] == name
                        for x in cluster.global_state.node_table()
                    ):
                        time.sleep(0.1)
            print(json.dumps([name, cluster.address]), file=answers, flush=True)
    finally:
        cluster.shutdown()


if __name__ == "__main__":
    _serve()
