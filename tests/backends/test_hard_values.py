"""Reductions, attention and lookups where values are extreme, masked or out of range."""

import numpy as np
import pytest

from rlx_studio.errors import StudioError
from rlx_studio.ir.composites import Attention, Softmax
from rlx_studio.ir.int8 import Dequantise, Quantise
from rlx_studio.ir.leaves import Position
from rlx_studio.ir.primitives import ExpertMatMul, Gather, RowRead, RowWrite, TopK
from rlx_studio.ir.spatial import Pool
from support.graphs import Sketch, assert_close, both_backends, profile, statuses, target

INF, NAN, LARGEST = np.inf, np.nan, float(np.finfo(np.float32).max)

everywhere = pytest.mark.parametrize(
    ("backend", "schedule"), [("numpy", "software"), ("wgpu", "software"), ("wgpu", "subgroups")]
)


@everywhere
def test_maxima_and_rankings_order_every_float(backend, schedule):
    s = Sketch()
    rows = [
        [-INF, -INF, -INF, -INF, -INF],
        [-INF, -LARGEST, -INF, -LARGEST, -INF],
        [LARGEST, INF, 0.0, LARGEST, INF],
        [INF, 1.0, NAN, -1.0, -NAN],
        [-1.0, -0.0, 0.0, -1e-30, -0.0],
    ]
    x, _ = s.given(np.array(rows))
    compilation = s.compile(x.reduce("max"), x.apply(TopK(3)), on=target(schedule))
    highest, best = s.run(compilation, backend=backend)
    np.testing.assert_array_equal(highest.ravel(), [-INF, -LARGEST, INF, NAN, 0])
    assert best.tolist() == [[0, 1, 2], [1, 3, 0], [1, 4, 0], [2, 4, 0], [1, 2, 4]]


@both_backends
def test_softmax_of_huge_and_masked_scores(backend):
    s = Sketch()
    rows = [[3e38, 3e38, -3e38], [-3e38] * 3, [-INF, -1e4, -INF], [-INF] * 3, [0, NAN, 1]]
    (got,) = s.run(s.compile(s.given(np.array(rows))[0].apply(Softmax())), backend=backend)
    expected = [[0.5, 0.5, 0], [1 / 3] * 3, [0, 1, 0], [NAN] * 3, [NAN] * 3]
    np.testing.assert_allclose(got, expected, rtol=1e-6, atol=1e-35)


@both_backends
def test_a_max_pool_s_padding_is_below_every_value(backend):
    s = Sketch()
    x, _ = s.given(np.array([[[-INF, -INF, -LARGEST]]]))
    (got,) = s.run(s.compile(x.apply(Pool("max", (2,), (1,), ((1, 1),)))), backend=backend)
    assert got.ravel().tolist() == [-INF, -INF, -LARGEST, -LARGEST]


@everywhere
@pytest.mark.parametrize("skip", [False, True], ids=["whole", "parts"])
def test_a_fully_masked_row_averages_the_least_masked_keys_that_it_can_reach(
    backend, schedule, skip
):
    s = Sketch()
    (q, _), (k, _), (v, vs) = (s.random(1, length, 3, 4) for length in (2, 6, 6))
    heads = [[-INF] * 6, [-LARGEST] * 6, [-INF, -LARGEST, -LARGEST, -INF, -INF, 0]]
    bias, _ = s.given(np.array(heads).reshape(1, 3, 1, 6).repeat(2, axis=2))
    y = q.apply(Attention(0.5, causal=True, mask="bias"), k, v, s.add(Position()), bias)
    compilation = s.compile(y, using=profile(fusion__skip=skip), on=target(schedule))
    (got,) = s.run(compilation, position=2, backend=backend)
    for query in range(2):
        assert_close(got[0, query, :2], vs[0, : 3 + query, :2].mean(0), 1e-5)
        assert_close(got[0, query, 2], vs[0, 1:3, 2].mean(0), 1e-5)


@both_backends
def test_a_span_of_keys_that_is_all_masked_adds_nothing(backend):
    s = Sketch()
    (q, _), (k, _), (v, vs) = (s.random(1, length, 1, 4) for length in (1, 512, 512))
    bias, _ = s.given(np.where(np.arange(512) == 300, 0, -INF).reshape(1, 1, 1, 512))
    compilation = s.compile(q.apply(Attention(0.5, mask="bias"), k, v, bias))
    assert statuses(compilation, "attn_lse_merge") == ["fired"]
    assert_close(s.run(compilation, backend=backend)[0], vs[:, 300:301], 1e-6)


@both_backends
def test_halves_are_summed_as_floats_and_saturate_only_when_stored(backend):
    s = Sketch()
    x, _ = s.given(np.full((2, 300), 30000.0) * [[1], [-2]])
    held = x * 2.0
    outputs = held.reduce("sum"), held.reduce("mean"), held.matmul(held)
    using = profile(precision__mixed="auto", fusion__skip=True)
    total, mean, products = s.run(s.compile(*outputs, using=using), backend=backend)
    stored = np.array([60000.0, -65504.0])
    assert_close(total.ravel(), 300 * stored, 1e-6)
    assert_close(mean.ravel(), stored, 1e-6)
    assert_close(products, 300 * np.outer(stored, stored), 1e-5)


@both_backends
def test_int8_blocks_of_zeros_of_huge_values_and_with_a_nan(backend):
    s = Sketch()
    x, _ = s.given(np.array([[0, 0, 0, 0], [2.54e38, -2e36, 0, 1], [1, NAN, 2, 3]]))
    (got,) = s.run(s.compile(x.apply(Quantise(4)).apply(Dequantise(4, 4))), backend=backend)
    np.testing.assert_allclose(got, [[0] * 4, [2.54e38, -2e36, 0, 0], [NAN] * 4], rtol=1e-6)


@both_backends
def test_an_id_out_of_range_stands_for_the_nearest_one(backend):
    s = Sketch()
    (table, rows), (experts, stack), (x, xs) = s.weight(3, 5), s.weight(3, 2, 5), s.random(3, 1, 5)
    ids, _ = s.given(np.array([[-1], [3], [2**31 - 1]]))
    outputs = table.apply(Gather(), ids), table.take(ids), x.apply(ExpertMatMul(), experts, ids)
    looked_up, taken, multiplied = s.run(s.compile(*outputs), backend=backend)
    assert_close(looked_up[:, 0], rows[[0, 2, 2]], 0)
    assert_close(taken[:, 0], rows[[0, 1, 2], [0, 3, 4]], 0)
    assert_close(multiplied[:, 0], (stack[[0, 2, 2]] * xs).sum(-1), 1e-5)


@both_backends
def test_an_expert_out_of_range_is_sorted_as_the_nearest_one(backend):
    s = Sketch()
    (x, xs), (w, ws) = s.random(4, 1, 4), s.weight(2, 4, 4)
    ids, _ = s.given(np.array([[-3], [1], [9], [0]]))
    gate, up = (x.apply(ExpertMatMul(), w, ids) for _ in range(2))
    compilation = s.compile((gate.map("sigmoid") * up).apply(ExpertMatMul(), w, ids))
    assert statuses(compilation, "moe_token_sort") == ["fired"]
    chosen = ws[[0, 1, 1, 0]]
    hidden = (chosen * xs).sum(-1)[:, None]
    expected = (chosen * hidden / (1 + np.exp(-hidden))).sum(-1)
    assert_close(s.run(compilation, backend=backend)[0][:, 0], expected, 1e-5)


@both_backends
def test_a_position_past_the_end_stays_inside_its_table(backend):
    s = Sketch()
    (cache, before), (x, xs), (table, rows) = s.cache(2, 4, 3), s.random(2, 2, 3), s.weight(4, 3)
    position = s.add(Position())
    outputs = cache.apply(RowWrite(), x, position), table.apply(RowRead(2), position)
    written, read = s.run(s.compile(*outputs), position=9, backend=backend)
    assert_close(written, np.concatenate([before[:, :2], xs], axis=1), 0)
    assert_close(read, rows[2:], 0)


def test_an_empty_tensor_is_refused_by_name():
    s = Sketch()
    with pytest.raises(StudioError, match=r"x0.* is empty: f32\[3,0\]"):
        s.compile(s.random(3, 0)[0].reduce("sum"))


@both_backends
def test_tensors_of_no_axes(backend):
    s = Sketch()
    x, _ = s.given(np.array(3.0))
    assert s.run(s.compile(x * x + 1.0), backend=backend)[0].tolist() == 10


@both_backends
def test_more_operands_than_a_kernel_can_bind(backend):
    s = Sketch()
    values, arrays = zip(*(s.random(3) for _ in range(20)), strict=True)
    compilation = s.compile(sum(values[1:], values[0]), s.concat(values, axis=0))
    assert max(len(launch.buffers) for launch in compilation.program.launches) <= 8
    total, joined = s.run(compilation, backend=backend)
    assert_close(total, sum(arrays), 1e-6)
    assert_close(joined, np.concatenate(arrays), 0)
