"""The cache of arrays on disk, and the fitted weights that are kept in it."""

from dataclasses import replace

import numpy as np
import pytest

from rlx_studio import array_cache
from rlx_studio.array_cache import ArrayCache
from rlx_studio.compiler.passes import quantise
from rlx_studio.ir.types import Format
from rlx_studio.ir.weights import Literal


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv(array_cache.FOLDER_VARIABLE, str(tmp_path / "arrays"))
    return tmp_path / "arrays"


def is_held(number):
    computed, values = [], np.full(1000, float(number))
    found = ArrayCache("kind", ()).get(np.array([number]), lambda: computed.append(1) or values)
    assert np.array_equal(found, values)
    return not computed


@pytest.mark.parametrize(
    "damage", [lambda x: b"", lambda x: x[:4000], lambda x: x[:4000] + b"\7" + x[4001:]]
)
def test_a_damaged_file_is_computed_again(folder, damage):
    assert [is_held(1), is_held(1)] == [False, True]
    (file,) = folder.rglob("*.npz")
    file.write_bytes(damage(file.read_bytes()))
    assert [is_held(1), is_held(1)] == [False, True]


def test_a_folder_that_cannot_be_made_only_costs_time(folder):
    folder.write_text("in the way")
    assert [is_held(1), is_held(1)] == [False, False]


def test_it_keeps_to_its_size(folder, monkeypatch):
    monkeypatch.setattr(array_cache, "MAX_BYTES", 20_000)
    assert not any(map(is_held, range(4)))
    assert len(list(folder.rglob("*.npz"))) == 2


def test_a_weight_is_fitted_once_for_each_format_importance_and_content(monkeypatch):
    fits, encode = [], quantise.encode
    monkeypatch.setattr(quantise, "encode", lambda *given: fits.append(1) or encode(*given))
    values = np.random.default_rng(0).standard_normal((512, 512))
    first = quantise.Quantised("w", values.shape, Literal.of("w", values), Format.Q4_0, True)
    changes = (
        {"blocks": Format.Q5_0},
        {"importance": "3:50"},
        {"original": Literal.of("w", -values)},
    )
    weights = [first, *(replace(first, **change) for change in changes)]
    fresh, kept = ([weight.encoded().tobytes() for weight in weights] for _ in range(2))
    assert fresh == kept
    assert len(set(fresh)) == len(fits) == 4
