import os
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def own_folders(monkeypatch, tmp_path):
    """Processes that a test starts find `support`, and write nothing of the user's."""
    paths = filter(None, [os.environ.get("PYTHONPATH"), str(Path(__file__).parents[1])])
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(paths))
    monkeypatch.setenv("RLX_STUDIO_DRAFTS", str(tmp_path / "drafts"))
    monkeypatch.setenv("RLX_STUDIO_MEASUREMENTS", str(tmp_path / "measurements"))
    monkeypatch.chdir(tmp_path)
