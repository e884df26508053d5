"""The first seeds of `scripts/fuzz_readers.py`, on one file of each format."""

import runpy
from pathlib import Path

import pytest

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "fuzz_readers.py"))
ROUNDS = {
    "format_1.rlx.toml": 100,
    "inputs.npz": 200,
    "config.json": 20,
    "model.safetensors": 20,
    "model.safetensors.index.json": 12,
    "model.gguf": 12,
    "model.onnx": 25,
    "llama.hir.json": 60,
}


@pytest.mark.parametrize("name", ROUNDS)
def test_a_damaged_file_works_or_gets_a_message(tmp_path, name):
    (file,) = (x for x in SCRIPT["one_of_each_format"](tmp_path) if x.name == name)
    outcomes = list(SCRIPT["fuzz"](file, range(ROUNDS[name])))
    assert {x.seed: fault for x in outcomes if (fault := SCRIPT["fault_in"](x))} == {}
    assert {x.error is None for x in outcomes} == {True, False}
