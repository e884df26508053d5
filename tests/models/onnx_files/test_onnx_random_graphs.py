"""Seeded random graphs, against ONNX Runtime."""

import pytest

from rlx_studio.ir.functions import FUNCTIONS
from scripts.random_onnx.trial import MAX_REFUSED, attempt


@pytest.mark.parametrize(
    ("backend", "seeds"),
    [
        ("numpy", range(100)),
        ("wgpu", range(100, 115)),
        pytest.param("numpy", range(1000, 2000), marks=pytest.mark.exhaustive),
        pytest.param("wgpu", range(2000, 2200), marks=pytest.mark.exhaustive),
    ],
)
def test_none_is_wrong_and_few_are_refused(backend, seeds, tmp_path):
    outcomes = {seed: attempt(seed, tmp_path, backend) for seed in seeds}
    assert {seed: x.detail for seed, x in outcomes.items() if x.verdict == "wrong"} == {}
    refusals = [x.detail for x in outcomes.values() if x.verdict == "refused"]
    assert len(refusals) <= MAX_REFUSED * len(seeds), refusals


def test_a_fault_of_one_percent_is_found(tmp_path, monkeypatch):
    monkeypatch.setitem(
        FUNCTIONS, "div", FUNCTIONS["div"]._replace(evaluate=lambda a, b: a / b * 1.01)
    )
    assert any(attempt(seed, tmp_path, "numpy").verdict == "wrong" for seed in range(100))
