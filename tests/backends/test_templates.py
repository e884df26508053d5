"""Each template, under each schedule, against NumPy written from the formula."""

from dataclasses import replace

import numpy as np
import pytest

from rlx_studio.ir.backend import find_backend
from rlx_studio.ir.blocks import GatedDeltaNet, Linear, SwiGLU
from rlx_studio.ir.composites import Attention, LayerNorm, RmsNorm, Rope, Softmax
from rlx_studio.ir.leaves import Position
from rlx_studio.ir.primitives import Expand, ExpertMatMul, Gather, RowWrite, TopK
from rlx_studio.ir.spatial import Conv, Pool
from support import dawn
from support.graphs import SCHEDULES, Sketch, assert_close, device, profile, statuses, target

every_schedule = pytest.mark.parametrize("schedule", SCHEDULES)


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


@every_schedule
@pytest.mark.parametrize(
    ("m", "n", "k"),
    [(1, 1, 1), (1, 37, 99), (3, 64, 576), (1, 20, 4500), (5, 7, 3), (67, 131, 70), (32, 64, 128)],
)
def test_matmul(schedule, m, n, k):
    s = Sketch()
    (x, xs), (w, ws), (b, bs) = s.random(1, m, k), s.weight(n, k), s.weight(n)
    (got,) = s.run(s.compile(x.apply(Linear(), w, b), on=target(schedule)))
    assert_close(got, xs @ ws.T + bs, 1e-5)


@pytest.mark.parametrize("size", [370, 740, 1030])
def test_every_gemm_tile(size):
    s = Sketch()
    (x, xs), (w, ws) = s.random(size, 36), s.weight(size + 3, 36)
    (got,) = s.run(s.compile(x.matmul(w), on=target("subgroups")))
    assert_close(got, xs @ ws.T, 1e-5)


@every_schedule
@pytest.mark.parametrize("rows", [2, 9])
def test_matmul_broadcasts_batches_and_reads_through_a_transpose(schedule, rows):
    s = Sketch()
    (a, left), (b, right) = s.random(2, 3, rows, 10), s.random(2, 1, 10, 7)
    (got,) = s.run(s.compile(a.matmul(b.transpose(0, 1, 3, 2)), on=target(schedule)))
    assert_close(got, left @ right, 1e-5)


@every_schedule
@pytest.mark.parametrize("rows", [1, 21])
def test_paired_matmul(schedule, rows):
    s = Sketch()
    (x, xs), (g, gs), (u, us) = s.random(rows, 24), s.weight(45, 24), s.weight(45, 24)
    d, ds = s.weight(24, 45)
    compilation = s.compile(x.apply(SwiGLU(), g, u, d), on=target(schedule))
    assert len(compilation.program.launches) == 2
    gate = xs @ gs.T
    assert_close(s.run(compilation)[0], (gate / (1 + np.exp(-gate)) * (xs @ us.T)) @ ds.T, 1e-5)


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize(("schedule", "rows"), [("software", 1), ("plain", 2), ("subgroups", 9)])
def test_a_projection_rotates_as_it_stores(schedule, rows, interleaved):
    s = Sketch()
    (x, xs), (w, ws), (b, bs) = s.random(rows, 20), s.weight(18, 20), s.weight(18)
    (cos, c), (sin, z) = s.random(rows, 1, 3), s.random(rows, 1, 3)
    y = x.apply(Linear(), w, b).reshape(rows, 3, 6).apply(Rope(interleaved), cos, sin)
    compilation = s.compile(y, on=target(schedule))
    assert len(compilation.program.launches) == 1
    heads = (xs @ ws.T + bs).reshape(rows, 3, 6)
    first, second = (
        (np.s_[..., ::2], np.s_[..., 1::2]) if interleaved else (np.s_[..., :3], np.s_[..., 3:])
    )
    turned = (heads[first] + 1j * heads[second]) * (c + 1j * z)
    heads[first], heads[second] = turned.real, turned.imag
    assert_close(s.run(compilation)[0], heads, 1e-5)


@every_schedule
@pytest.mark.parametrize(("rows", "width"), [(1, 1), (7, 39), (3, 576), (2, 5001)])
def test_row_reductions(schedule, rows, width):
    s = Sketch()
    (x, xs), (g, gs), (b, bs) = s.random(rows, width), s.weight(width), s.weight(width)
    outputs = x.apply(RmsNorm(0.01), g), x.apply(LayerNorm(0.01), g, b), x.apply(Softmax())
    got = s.run(s.compile(*outputs, (x - 9.0).reduce("max"), on=target(schedule)))
    centred = xs - xs.mean(-1, keepdims=True)
    assert_close(got[0], xs / np.sqrt((xs**2).mean(-1, keepdims=True) + 0.01) * gs, 1e-5)
    assert_close(got[1], centred / np.sqrt(xs.var(-1, keepdims=True) + 0.01) * gs + bs, 1e-5)
    assert_close(got[2], softmax(xs), 1e-5)
    assert_close(got[3], xs.max(-1, keepdims=True) - 9, 1e-5)


def attend(q, k, v, scale, visible, adjust=lambda scores: scores):
    k, v = (np.repeat(x, q.shape[2] // x.shape[2], axis=2) for x in (k, v))
    scores = adjust(np.einsum("bqhd,bkhd->bhqk", q, k) * scale)
    return np.einsum("bhqk,bkhd->bqhd", softmax(np.where(visible, scores, -np.inf)), v)


@every_schedule
@pytest.mark.parametrize(
    ("queries", "past", "keys", "depth"),
    [(1, 0, 8, 6), (1, 290, 512, 64), (37, 5, 64, 13), (6, 0, 6, 160)],
)
def test_causal_attention_over_a_cache(schedule, queries, past, keys, depth):
    s = Sketch()
    (q, qs), (k, ks) = s.random(2, queries, 4, depth), s.random(2, keys, 2, depth)
    v, vs = s.random(2, keys, 2, depth)
    y = q.apply(Attention(depth**-0.5, causal=True), k, v, s.add(Position()))
    (got,) = s.run(s.compile(y, on=target(schedule)), position=past)
    visible = np.arange(keys) <= past + np.arange(queries)[:, None]
    assert_close(got, attend(qs, ks, vs, depth**-0.5, visible), 1e-5)


@pytest.mark.parametrize("using", [profile(), profile(fusion__skip=True)], ids=["whole", "parts"])
def test_attention_with_a_window_a_cap_and_a_bias(using):
    s = Sketch()
    (q, qs), (k, ks), (v, vs) = s.random(1, 40, 2, 8), s.random(1, 40, 1, 8), s.random(1, 40, 1, 12)
    bias, biases = s.random(1, 2, 40, 40)
    op = Attention(0.7, causal=True, window=3, softcap=2.0, mask="bias")
    y = q.apply(op, k, v, s.add(Position()), bias)
    (got,) = s.run(s.compile(y, using=using, on=target("plain")))
    distance = np.arange(40)[:, None] - np.arange(40)
    visible = (distance >= 0) & (distance <= 3)
    assert_close(got, attend(qs, ks, vs, 0.7, visible, lambda x: 2 * np.tanh(x / 2) + biases), 1e-5)


def test_heads_that_are_packed_as_rows_keep_their_own_biases():
    s = Sketch()
    (q, qs), (k, ks), (v, vs) = s.random(2, 1, 6, 8), s.random(2, 9, 2, 8), s.random(2, 9, 2, 8)
    bias, biases = s.random(2, 6, 1, 9)
    packing = profile().with_class("attn_gqa_row_packing", True)
    compilation = s.compile(q.apply(Attention(0.7, mask="bias"), k, v, bias), using=packing)
    assert statuses(compilation, "attn_gqa_row_packing") == ["fired"]
    assert_close(s.run(compilation)[0], attend(qs, ks, vs, 0.7, True, lambda x: x + biases), 1e-5)


@pytest.mark.parametrize("width", [5, 8])
def test_views_gather_and_concat(width):
    s = Sketch()
    (x, xs), (table, rows) = s.random(3, 4, width), s.weight(11, width)
    ids, picks = s.given(np.array([[10, 0, 3, 3]] * 3))
    parts = [x.narrow(2, 1, 3), table.apply(Gather(), ids), x]
    spread = x.narrow(1, 2, 1).apply(Expand((2, 3, 5, width)))
    got = s.run(s.compile(s.concat(parts, -1), x.transpose(2, 0, 1), spread, x))
    assert_close(got[0], np.concatenate([xs[..., 1:4], rows[picks], xs], -1), 0)
    assert_close(got[1], xs.transpose(2, 0, 1), 0)
    assert_close(got[2], np.broadcast_to(xs[:, 2:3], (2, 3, 5, width)), 0)
    assert_close(got[3], xs, 0)


@pytest.mark.parametrize("width", [5, 8])
def test_a_row_write_touches_only_its_rows(width):
    s = Sketch()
    (cache, before), (x, xs) = s.cache(2, 9, width), s.random(2, 3, width)
    (got,) = s.run(s.compile(cache.apply(RowWrite(), x * 2.0, s.add(Position()))), position=4)
    assert_close(got, np.concatenate([before[:, :4], 2 * xs, before[:, 7:]], axis=1), 0)


def test_more_workgroups_than_one_dimension_allows():
    s = Sketch()
    x, xs = s.random(7000)
    compilation = s.compile(x + 1.0, on=replace(target("plain"), workgroups_per_dimension=5))
    (source,) = find_backend("wgpu").render(compilation.program)
    assert source.grid == (5, 3, 1)
    assert_close(s.run(compilation)[0], xs + 1, 1e-6)


def test_the_subgroup_path_has_a_plain_twin():
    s = Sketch()
    y = s.random(1, 256)[0].matmul(s.weight(8, 256)[0])
    for subgroups in (True, False):
        program = s.compile(y, on=replace(target("plain"), subgroups=subgroups)).program
        (source,) = find_backend("wgpu").render(program)
        assert ("subgroupAdd" in source.text) is subgroups


def test_only_the_standard_dialect_enables_subgroups():
    s = Sketch()
    y = s.random(1, 256)[0].matmul(s.weight(8, 256)[0])
    on = replace(target("plain"), subgroups=True)
    own, standard = (
        find_backend("wgpu").render(s.compile(y, on=replace(on, dialect=x)).program)[0].text
        for x in ("wgpu", "standard")
    )
    assert standard == f"enable subgroups;\n{own}"
    with pytest.raises(RuntimeError, match="subgroups"):
        dawn.validate(own)


def test_dawn_rejects_a_barrier_that_wgpu_would_let_through():
    with pytest.raises(RuntimeError, match="uniform"):
        dawn.validate(
            """@compute @workgroup_size(2) fn main(@builtin(local_invocation_index) i: u32) {
                if (i == 0u) { return; }
                workgroupBarrier();
            }"""
        )


@every_schedule
@pytest.mark.parametrize(("width", "count"), [(7, 7), (300, 3)])
def test_top_k_breaks_ties_towards_the_lower_index(schedule, width, count):
    s = Sketch()
    x, xs = s.given(s.rng.integers(-40, 3, (5, width)) // 9 * 1.0)
    ids = x.apply(TopK(count))
    got, values = s.run(s.compile(ids, x.take(ids), on=target(schedule)))
    expected = [sorted(range(width), key=lambda i, row=row: (-row[i], i))[:count] for row in xs]
    assert got.tolist() == expected
    assert_close(values, -np.sort(-xs)[:, :count], 0)


@every_schedule
@pytest.mark.parametrize("slots", [1, 2])
def test_each_token_meets_only_its_experts(schedule, slots):
    s = Sketch()
    (x, xs), (w, ws) = s.random(3, slots, 12), s.weight(5, 7, 12)
    ids, chosen = s.given(np.array([[4, 0], [1, 1], [2, 3]]))
    (got,) = s.run(s.compile(x.apply(ExpertMatMul(), w, ids), on=target(schedule)))
    assert_close(got, (ws[chosen] * xs[:, :, None]).sum(-1), 1e-5)


@every_schedule
@pytest.mark.parametrize("depth", [10, 40])
def test_the_delta_rule_carries_its_memory_from_step_to_step(schedule, depth):
    s = Sketch()
    (q, qs), (k, ks), (v, vs) = (s.random(2, 3, 2, width) for width in (depth, depth, 5))
    (g, gs), (beta, betas), (memory, start) = (
        s.random(2, 3, 2),
        s.random(2, 3, 2),
        s.cache(2, depth, 10),
    )
    y = q.apply(GatedDeltaNet(carry=True), k * 0.2, v, g * 0.1, beta, memory)
    program = s.compile(y, on=target(schedule)).program
    executable = device().load(program, device().allocate_state(s.state))
    got = np.concatenate([executable.run(s.arrays)["y0"] for _ in range(2)], axis=1)
    expected = np.zeros_like(got)
    for b, h in np.ndindex(2, 2):
        m = start.reshape(2, depth, 2, 5)[b, :, h]
        for step in range(6):
            at = b, step % 3, h
            m = m * np.exp(0.1 * gs[at])
            m = m + np.outer(0.2 * ks[at], betas[at] * (vs[at] - 0.2 * ks[at] @ m))
            expected[b, step, h] = qs[at] @ m / np.sqrt(depth)
    assert_close(got, expected, 1e-5)


@every_schedule
def test_a_convolution_s_tile_spans_several_images(schedule):
    s = Sketch()
    (x, xs), (w, ws), (b, bs) = s.random(5, 3, 4, 4), s.weight(6, 3, 2, 2), s.weight(6)
    conv = x.apply(Conv((1, 1), ((0, 0), (0, 0)), (1, 1), groups=1), w, b)
    compilation = s.compile(conv, on=target(schedule))
    (source,) = find_backend("wgpu").render(compilation.program)
    assert source.template == "gemm" and source.grid[0] < len(xs)
    patches = np.lib.stride_tricks.sliding_window_view(xs, (2, 2), (2, 3))
    expected = np.einsum("ncijyx,ocyx->noij", patches, ws) + bs[:, None, None]
    assert_close(s.run(compilation)[0], expected, 1e-5)


@every_schedule
def test_convolution_and_pooling(schedule):
    s = Sketch()
    (x, xs), (w, ws), (b, bs) = s.random(2, 4, 9, 7), s.weight(10, 2, 3, 2), s.weight(10)
    conv = x.apply(Conv((2, 1), ((1, 2), (1, 0)), (1, 2), groups=2), w, b)
    pool = (x - 9.0).apply(Pool("max", (3, 3), (2, 2), ((1, 1), (1, 1))))
    got = s.run(s.compile(conv, pool, on=target(schedule)))
    padded = np.pad(xs, [(0, 0), (0, 0), (1, 2), (1, 0)])
    expected = np.zeros((2, 10, 5, 6))
    for n, o, i, j in np.ndindex(expected.shape):
        patch = padded[n, o // 5 * 2 : o // 5 * 2 + 2, 2 * i : 2 * i + 3, j : j + 3 : 2]
        expected[n, o, i, j] = (patch * ws[o]).sum() + bs[o]
    assert_close(got[0], expected, 1e-5)
    for n, c, i, j in np.ndindex(2, 4, 5, 4):
        window = xs[n, c, max(0, 2 * i - 1) : 2 * i + 2, max(0, 2 * j - 1) : 2 * j + 2]
        assert got[1][n, c, i, j] == pytest.approx(window.max() - 9)
