"""A fetched lavapipe whose files have since been damaged."""

import json
import sys

import pytest

from rlx_studio_wgpu.runtime import lavapipe


@pytest.mark.skipif(sys.platform != "linux", reason="it is fetched on Linux only")
def test_a_library_cut_short_is_never_loaded_and_is_fetched_afresh(tmp_path, monkeypatch):
    prefix, caches = tmp_path / "lavapipe", []

    async def fetch(_, packages=None):
        caches.append(packages)
        entry = {"_path": "driver.so", "path_type": "hardlink", "size_in_bytes": 5}
        (prefix / "conda-meta").mkdir(parents=True)
        (prefix / "conda-meta" / "a.json").write_text(
            json.dumps({"paths_data": {"paths": [entry]}})
        )
        (prefix / "driver.so").write_text("whole")

    monkeypatch.setattr(lavapipe, "folder", lambda: prefix)
    monkeypatch.setattr(lavapipe, "_fetch", fetch)
    lavapipe.install()
    (prefix / "driver.so").write_text("who")
    with pytest.warns(match="damaged, and is not used: driver.so has changed size"):
        lavapipe.offer_to_vulkan()
    lavapipe.install()
    assert lavapipe.damage(prefix) is None and caches[0] is None is not caches[1]
