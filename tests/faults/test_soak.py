"""A short run of scripts/soak.py."""

import gc
from pathlib import Path

import pytest

from rlx_studio import CompileProfile, Session
from rlx_studio.lab.profile_history import REMEMBERED, Configuration, ProfileHistory
from rlx_studio.lab.timing.method import Budget


@pytest.mark.slow
async def test_rapid_toggles_end_on_the_right_result_and_leave_nothing_on_the_device(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts")
    import soak

    monkeypatch.setattr(soak, "PAUSES_S", (0, 0, 0, 0.01, 0.1))
    monkeypatch.setattr(soak, "_resident_mb", lambda _: gc.collect())  # It spares the caches.
    monkeypatch.setattr(Budget, "seconds", 0)
    with Session("exemplar:GemmBias", isolate=False) as session:
        first, last = await soak.soak(session, toggles=40, seed=0, checkpoints=2)
    assert (first.wrong, last.wrong) == ("", "")
    assert last.without_caches.device_objects == first.without_caches.device_objects


def test_the_history_is_bounded_but_keeps_the_start_and_the_pin():
    profiles = [CompileProfile().with_setting("sampling.seed", x) for x in range(REMEMBERED + 50)]
    edits = ProfileHistory(Configuration.named("start", profiles[0]))
    for profile in profiles[1:]:
        edits.change(profile)
        if profile is profiles[1]:
            edits.toggle_pin()
    assert list(edits.tried) == profiles[:2] + profiles[52:]
