"""Long runs of cheap ops fuse all the way along, into shaders of a bounded size."""

import numpy as np
import pytest

from rlx_studio.ir.backend import find_backend
from rlx_studio.ir.primitives import Concat, Narrow
from support.graphs import Sketch, assert_close


def shuffled(x, xs):
    return x.transpose(1, 0).reshape(8, 9), xs.T.reshape(8, 9)


def shuffled_and_negated(x, xs):
    x, xs = shuffled(x, xs)
    return x.map("neg"), -xs


def rolled(x, xs):
    last, rest = x.apply(Narrow(1, 8, 1)), x.apply(Narrow(1, 0, 8))
    return last.apply(Concat(1), rest).map("neg"), -np.roll(xs, 1, axis=1)


@pytest.mark.parametrize("step", [shuffled, shuffled_and_negated, rolled])
def test_a_chain_of_views_gives_short_shaders(step):
    s = Sketch()
    x, xs = s.random(8, 9)
    for _ in range(40):
        x, xs = step(x, xs)
    compilation = s.compile(x)
    assert max(len(x.text) for x in find_backend("wgpu").render(compilation.program)) < 20_000
    assert_close(s.run(compilation)[0], xs)


def diamond(x, _):
    t = x.map("tanh")
    return t.map("sub", t * t)


def ladder(x, before):
    return x.map("tanh") + before.map("neg")


@pytest.mark.parametrize(
    ("step", "formula"),
    [(diamond, lambda x, _: np.tanh(x) - np.tanh(x) ** 2), (ladder, lambda x, y: np.tanh(x) - y)],
)
def test_a_pointwise_chain_goes_on_fusing_past_its_first_region(step, formula):
    s = Sketch()
    (x, xs), (before, befores) = s.random(4, 64), s.random(4, 64)
    for _ in range(50):
        x, before, xs, befores = step(x, before), x, formula(xs, befores), xs
    compilation = s.compile(x)
    assert len(compilation.program.launches) <= 8
    assert_close(s.run(compilation, backend="numpy")[0], xs)
