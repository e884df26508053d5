"""Each guard declines the site that just fails it, and says why."""

from dataclasses import replace

import numpy as np
import pytest

from rlx_studio import Session
from rlx_studio.compiler.pipeline import compile_graph
from rlx_studio.ir.composites import Attention, RmsNorm
from rlx_studio.ir.leaves import Position
from rlx_studio.ir.primitives import RowWrite
from rlx_studio.ir.target import Target
from support.graphs import Sketch, assert_close, profile, reasons, statuses
from support.oracle import CASES


def declined_for(class_id, s, *outputs):
    compilation = s.compile(*outputs, using=profile().with_class_and_needs(class_id))
    assert statuses(compilation, class_id) == ["declined"]
    return reasons(compilation, class_id)[0]


def one_query(s, keys, depth=8):
    return s.random(1, 1, 4, depth)[0], *(s.random(1, keys, 2, depth)[0] for _ in "kv")


def test_hadamard_needs_a_power_of_two():
    s = Sketch()
    q, position = s.random(1, 1, 2, 12)[0], s.add(Position())
    k, v = (
        s.cache(1, 8, 24)[0].apply(RowWrite(), s.random(1, 1, 24)[0], position).reshape(1, 8, 2, 12)
        for _ in "kv"
    )
    y = q.apply(Attention(0.3, causal=True), k, v, position)
    assert declined_for("hadamard_rotation", s, y) == "a head's width, 12, is not a power of two"


def test_sparse_attention_needs_whole_blocks():
    s = Sketch()
    q, k, v = one_query(s, 70)
    reason = declined_for("sparse_attention", s, q.apply(Attention(0.3), k, v))
    assert reason == "its 70 keys are not a multiple of 64"


@pytest.mark.parametrize(
    ("class_id", "finish"),
    [
        ("gemm_bias", lambda s, y: y + s.weight(8)[0]),
        ("gemm_scale", lambda s, y: y * 0.5),
        ("mat_mul_residual", lambda s, y: y + s.random(3, 8)[0]),
    ],
)
def test_a_product_with_another_reader_keeps_its_own_store(class_id, finish):
    s = Sketch()
    product = s.random(3, 8)[0].matmul(s.weight(8, 8)[0])
    reason = declined_for(class_id, s, finish(s, product), product.map("exp"))
    assert reason == "matmul is also read by exp"


def test_an_activation_with_another_reader_is_not_merged_into_its_gate():
    s = Sketch()
    act = s.random(3, 8)[0].map("silu")
    outputs = act * s.random(3, 8)[0], act.reduce("sum")
    assert declined_for("glu_act_mul", s, *outputs) == "silu is also read by row_sum"


def test_a_broadcast_add_is_not_a_residual():
    s = Sketch()
    y = (s.random(3, 8)[0] + s.random(8)[0]).apply(RmsNorm(0.1), s.weight(8)[0])
    assert declined_for("add_norm", s, y) == "add broadcasts f32[8] to f32[3,8]"


def test_rows_that_are_read_elsewhere_are_copied_into_their_table():
    s = Sketch()
    rows = s.random(1, 2, 8)[0].map("exp")
    table = s.cache(1, 8, 8)[0].apply(RowWrite(), rows, s.add(Position()))
    assert declined_for("row_write", s, table, rows.map("neg")) == "exp is also read by neg"


def test_more_projections_than_a_kernel_can_bind():
    s = Sketch()
    x = s.random(1, 8)[0]
    outputs = [x.matmul(s.weight(8, 8)[0]) for _ in range(7)]
    assert "a kernel may bind 8" in declined_for("merged_qkv", s, *outputs)


def compiled(model, class_id, target):
    session = Session(model, backend="numpy", isolate=False)
    return compile_graph(session.hir, session.profile.with_class(class_id, True), "decode", target)


def test_a_real_layer_is_too_much_for_one_workgroup():
    class_id = "persistent_layer_megakernel"
    compilation = compiled("smollm2-135m", class_id, Target(workgroup_bytes=1 << 17))
    assert statuses(compilation, class_id) == ["declined"] * 30
    assert "one workgroup would do" in reasons(compilation, class_id)[0]


@pytest.mark.parametrize(
    "class_id",
    ["qkv_head_epilogue", "mla_prologue", "router_topk", "gdn_decode_whole", "attn_output_quant"],
)
def test_a_chain_needs_room_for_what_it_hands_on(class_id):
    compilation = compiled(f"exemplar:{class_id}", class_id, replace(Target(), workgroup_bytes=48))
    assert "bytes of workgroup memory" in reasons(compilation, class_id)[0]


def test_attention_that_is_split_over_its_keys_joins_no_chain():
    class_id = "persistent_layer_megakernel"
    session = Session(CASES / "llama", past=300, backend="numpy", isolate=False)
    compilation = session.compile(session.profile.with_class(class_id, True))
    assert "split_attention cannot be part of a chain" in reasons(compilation, class_id)[0]


def test_a_gain_that_broadcasts_its_rows_up_leaves_the_norm_in_parts():
    s = Sketch()
    (x, xs), (gain, gains) = s.random(1, 8), s.weight(3, 8)
    compilation = s.compile(x.apply(RmsNorm(0.1), gain))
    assert reasons(compilation, "norm_weight") == [
        "its other operands broadcast f32[1,8] up to f32[3,8]"
    ]
    assert_close(s.run(compilation)[0], xs / np.sqrt((xs**2).mean() + 0.1) * gains)


def test_a_scalar_gain_is_not_taken_into_a_matmul():
    s = Sketch()
    normed = (s.random(1, 8)[0] + s.random(1, 8)[0]).apply(RmsNorm(0.1), s.weight(1)[0])
    using = profile().with_class("gemv_norm_epilogue", True)
    assert not statuses(
        s.compile(normed.matmul(s.weight(4, 8)[0]), using=using), "gemv_norm_epilogue"
    )


@pytest.mark.parametrize("last", ["copy", "relu"])
def test_a_norm_whose_bias_is_its_own_mean_keeps_that_mean(last):
    s = Sketch()
    (x, xs), (gain, gains) = s.random(3, 16), s.weight(16)
    mean = x.reduce("mean")
    centred = x - mean
    y = centred * ((centred * centred).reduce("mean") + 1e-5).map("rsqrt") * gain + mean
    compilation = s.compile(y.map(last))
    assert "is both a part of it and one of its operands" in reasons(compilation, "layer_norm")[0]
    means = xs.mean(-1, keepdims=True)
    expected = (xs - means) / np.sqrt(xs.var(-1, keepdims=True) + 1e-5) * gains + means
    assert_close(s.run(compilation)[0], np.maximum(expected, 0) if last == "relu" else expected)


def test_a_norm_whose_gain_is_its_own_result_keeps_that_result():
    s = Sketch()
    x, xs = s.random(3, 16)
    normed = x * ((x * x).reduce("mean") + 1e-5).map("rsqrt")
    compilation = s.compile(normed * normed)
    assert statuses(compilation, "norm_weight") == ["declined"]
    assert_close(s.run(compilation)[0], xs**2 / ((xs**2).mean(-1, keepdims=True) + 1e-5))
