"""A short run of scripts/soak.py."""

from pathlib import Path

from rlx_studio import Session
from rlx_studio.lab.timing import Budget


async def test_rapid_toggles_end_on_the_right_result_and_leave_nothing_on_the_device(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts")
    import soak

    monkeypatch.setattr(soak, "PAUSES_S", (0, 0, 0, 0.01, 0.1))
    monkeypatch.setattr(Budget, "seconds", 0)
    with Session("exemplar:GemmBias", isolate=False) as session:
        first, last = await soak.soak(session, toggles=40, seed=0, checkpoints=2)
    assert (first.wrong, last.wrong) == ("", "")
    assert last.memory.device_objects <= first.memory.device_objects
