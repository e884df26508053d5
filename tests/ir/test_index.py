"""Simplified addresses must equal the plain arithmetic that they stand for."""

import itertools
import random

import numpy as np
import pytest

from rlx_studio.ir.index import Index, Variable
from rlx_studio.ir.types import strides


def value(index, point):
    return index.substitute({name: Index(offset=x) for name, x in point.items()}).offset


@pytest.mark.parametrize("seed", range(40))
def test_random_arithmetic(seed):
    rng = random.Random(seed)
    variables = [Variable(name, rng.randint(1, 7)) for name in "abc"]
    points = list(itertools.product(*(range(x.extent) for x in variables)))
    pool = [(Index.of(x), np.array(points)[:, i]) for i, x in enumerate(variables)]
    for _ in range(12):
        (a, xs), (b, ys), n = rng.choice(pool), rng.choice(pool), rng.choice([1, 2, 3, 4, 6, 8])
        made = [(a * n + b, xs * n + ys), (a // n, xs // n), (a % n, xs % n), (a + n, xs + n)]
        pool.append(rng.choice(made))
    for index, expected in pool:
        got = [value(index, dict(zip(variables, point, strict=True))) for point in points]
        assert got == expected.tolist()
        assert max(got) <= index.highest


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_restride_addresses_a_transposed_array(order):
    source = np.arange(24).reshape(2, 3, 4)
    view, flat = source.transpose(order), Variable("flat", 24)
    address = Index.of(flat).restride(view.shape, tuple(strides(source.shape)[x] for x in order))
    assert [value(address, {flat: x}) for x in range(24)] == view.ravel().tolist()


def test_a_split_and_rejoined_index_is_itself_again():
    index = Index.variable("i", 100)
    assert index // 7 * 7 + index % 7 == index
