import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from benchmarks.ray_cluster import RayCluster
from support.oracle import CASES
from tui.conftest import studio  # noqa: F401


class TwoNodes(RayCluster):
    """Each node has one GPU and its own folder of weights. Neither can see `private`."""

    def __init__(self, folder):
        self.folder, self.private = folder, folder / "private"
        shutil.copytree(CASES / "llama", self.private / "llama")
        self.users = []
        self.llama = self.private / "llama"
        super().__init__(self.private)
        self.add("head")
        self.second = self.add("second")

    def add(self, name, **variables):
        return self.add_node(RLX_STUDIO_WEIGHTS=self.folder / name, **variables)

    def chunks(self):
        kept = (x for name in ("head", "second") for x in (self.folder / name).glob("*"))
        return {x: x.stat().st_mtime_ns for x in kept}

    def workers(self):
        processes = psutil.Process(self._process.pid).children(recursive=True)
        with suppress(psutil.NoSuchProcess):  # One that is just ending.
            return [x for x in processes if "rlx_studio.runtime.worker" in x.cmdline()]
        return []

    def wait_for_free(self, count):
        from rlx_studio.runtime.cluster import join

        deadline = time.monotonic() + 120
        while (free := sum(join(self.address).free().values())) != count:
            assert time.monotonic() < deadline, f"{free} GPUs are free, and not {count}"
            time.sleep(0.1)

    def command(self, *arguments, under=(), **variables):
        """Another user, in another process."""
        line = [*under, sys.executable, "-m", "rlx_studio", *map(str, arguments)]
        line += ["--ray", self.address]
        pipe, environment = subprocess.PIPE, os.environ | variables
        user = subprocess.Popen(line, stdout=pipe, stderr=pipe, text=True, env=environment)
        self.users.append(user)
        return user


@pytest.fixture(scope="session")
def running_cluster(tmp_path_factory):
    cluster = TwoNodes(tmp_path_factory.mktemp("cluster"))
    before = dict(os.environ)
    try:
        from rlx_studio.runtime.cluster import join

        join(cluster.address)
        yield cluster
    finally:
        import ray

        ray.shutdown()
        cluster.close()
        os.environ.clear()
        os.environ.update(before)


@pytest.fixture
def cluster(running_cluster):
    """No test may leave a GPU taken."""
    yield running_cluster
    while running_cluster.users:
        running_cluster.users.pop().kill()
    running_cluster.wait_for_free(2)
