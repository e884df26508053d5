import pytest

from rlx_studio.lab.tuning.timing_cache import FOLDER_VARIABLE


@pytest.fixture(autouse=True)
def measurements(monkeypatch, tmp_path):
    """No test reads or writes the user's cache of measurements."""
    monkeypatch.setenv(FOLDER_VARIABLE, str(tmp_path / "measurements"))
    return tmp_path / "measurements"
