"""Quantised ops, ONNX Runtime's own ops, control flow and sequences, against ONNX Runtime."""

import ml_dtypes
import numpy as np
import pytest

from rlx_studio.ir.leaves import Param
from support.onnx_text import assert_matches_runtime, codes, fired, noise, opened, write

U8, I8, I32, F32 = np.uint8, np.int8, np.int32, np.float32


def scales(*shape):
    return np.abs(noise(*shape)) / 50 + F32(0.01)


def weights(*shape):
    """Of seven bits, since ONNX Runtime saturates larger products on some processors."""
    return codes(I8, *shape, most=63)


def n_bits(bits, k, block, zeros=None):
    blocks = -(-k // block)
    stored = {"b": codes(U8, 6, blocks, block * bits // 8), "s": scales(6 * blocks)}
    if zeros:
        stored["z"] = codes(U8, 6, -(-blocks * bits // 8)) if zeros is U8 else noise(6, blocks) + 8
    options = f"K = {k}, N = 6, bits = {bits}, block_size = {block}"
    return f"y = ms.MatMulNBits<{options}>(x, {', '.join(stored)})", {"x": noise(2, 3, k)}, stored


def grouped(tokens, past, last, options="", packed=False):
    inputs = {"q": noise(len(last), tokens, 128 if packed else 64)}
    inputs |= {} if packed else {x: noise(len(last), tokens, 32) for x in "kv"}
    inputs |= {x: noise(len(last), 2, past, 16) for x in ("pk", "pv")}
    inputs |= {"last": np.array(last, I32), "total": np.array(max(last) + 1, I32)}
    heads = f"num_heads = 4, kv_num_heads = 2, do_rotary = 1{options}"
    operands = f"q, {', ' if packed else 'k, v'}, pk, pv, last, total, cos, sin"
    tables = {"cos": np.cos(angles := noise(16, 8)), "sin": np.sin(angles)}
    return f"y, nk, nv = ms.GroupQueryAttention<{heads}>({operands})", inputs, tables


X, IMAGE = {"x": noise(2, 5, 32)}, {"x": codes(U8, 1, 4, 6, 7)}
ZERO = {"s": F32(0.02), "z": U8(120), "t": F32(0.37), "wz": I8(0)}
NORM = {"g": noise(32), "b": noise(32), "c": noise(32)}
PACKED = {"w": noise(32, 96) / 6, "b": noise(96)}
QKV = {"q": noise(2, 3, 32), "k": noise(2, 5, 32), "v": noise(2, 5, 32)}
KEPT = np.array([[1, 1, 1, 1, 1], [0, 1, 1, 1, 0]], I32)
STEP = """<body = step (int64 i, bool go, float[2, 5, 32] h) => (bool more, float[2, 5, 32] next{})
    {{ p = MatMul(h, w) next = Tanh(p) {} }}>"""
SQUARE = {"w": noise(32, 32) / 4, "n": np.int64(4), "yes": np.True_, "half": F32(0.3)}

CASES = {
    "dynamic int8": (
        """q, s, z = DynamicQuantizeLinear(x) p = MatMulInteger(q, w, z, wz) f = Cast<to = 1>(p)
        m = Mul(s, ws) y = Mul(f, m)""",
        X,
        {"w": weights(32, 7), "wz": np.zeros(7, I8), "ws": scales(7)},
    ),
    "dynamic uint8 in one op": (
        "y = ms.DynamicQuantizeMatMul(x, w, ws, wz, b)",
        X,
        {"w": codes(U8, 32, 7), "wz": codes(U8, 7), "ws": scales(7), "b": noise(7)},
    ),
    "qdq matmul": (
        """q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z)
        v = DequantizeLinear<axis = 1>(w, ws) y = MatMul(d, v)""",
        X,
        ZERO | {"w": codes(I8, 32, 64), "ws": scales(64)},
    ),
    "qdq in blocks of int4": (
        "v = DequantizeLinear<axis = 0, block_size = 16>(w, ws) y = MatMul(x, v)",
        X,
        {"w": codes(I8, 32, 32, most=7).astype(ml_dtypes.int4), "ws": scales(2, 32)},
    ),
    "a quantised table": (
        "r = Gather(w, ids) y = DequantizeLinear(r, s, z)",
        {"ids": np.array([[3, 0, 8]])},
        ZERO | {"w": codes(U8, 9, 32)},
    ),
    "a table in blocks": (
        "y = ms.GatherBlockQuantized<block_size = 16>(w, ids, s)",
        {"ids": np.array([[3, 0, 8]])},
        {"w": codes(U8, 9, 16), "s": scales(9, 2)},
    ),
    "conv of codes": (
        "y = QLinearConv<pads = [1, 1, 1, 1]>(x, s, z, w, ws, wz, t, z, b)",
        IMAGE,
        ZERO | {"w": weights(8, 4, 3, 3), "ws": scales(8), "b": codes(I32, 8, most=900)},
        "uint8[] y",
    ),
    "integer conv": (
        "y = ConvInteger<pads = [1, 0, 1, 0]>(x, w, z, z)",
        IMAGE,
        ZERO | {"w": codes(U8, 8, 4, 3, 3)},
    ),
    "gemm of codes": (
        "y = ms.QGemm<transB = 1>(x, s, z, w, s, wz, b, t, z)",
        {"x": codes(U8, 3, 32)},
        ZERO | {"w": weights(5, 32), "b": codes(I32, 5, most=900)},
        "uint8[] y",
    ),
    "ops between codes": (
        """a = ms.QLinearAdd(x, s, z, x, t, z, t, z) b = ms.QLinearMul(a, t, z, x, s, z, t, z)
        c = ms.QLinearLeakyRelu<alpha = 0.3>(b, s, z, s, z) d = ms.QLinearSigmoid(c, t, z, s, z)
        e = ms.QLinearConcat<axis = 1>(t, z, a, t, z, d, t, z)
        f = MaxPool<kernel_shape = [2, 2], pads = [1, 1, 0, 0]>(e)
        y = ms.QLinearGlobalAveragePool(f, t, z, u, z)""",
        IMAGE,
        ZERO | {"u": F32(0.411)},
        "uint8[] y",
    ),
    "4 bits": n_bits(4, 64, 32),
    "4 bits with zero points and a short block": n_bits(4, 80, 32, U8),
    "4 bits with float zero points": n_bits(4, 64, 16, F32),
    "8 bits": n_bits(8, 128, 64, U8),
    "skip norm": ("y, , , z = ms.SkipLayerNormalization(x, x, g, b, c)", X, NORM, "y, z"),
    "skip rms norm": ("y, , , z = ms.SkipSimplifiedLayerNormalization(x, x, g)", X, NORM, "y, z"),
    "rms norm": ("y = SimplifiedLayerNormalization<epsilon = 0.01>(x, g)", X, NORM),
    "embeddings": (
        "y, n = ms.EmbedLayerNormalization(ids, mask, w, p, p, g, b, mask)",
        {"ids": codes(I32, 2, 5) % 9, "mask": -np.sort(-KEPT)},
        NORM | {"w": noise(9, 32), "p": noise(6, 32)},
        "y, n",
    ),
    "gelus": ("p = ms.BiasGelu(x, b) q = ms.FastGelu(p, c) y = ms.QuickGelu(q)", X, NORM),
    "fused matmul": ("y = ms.FusedMatMul<alpha = 0.5, transB = 1>(x, x)", X, {}),
    "fused gemm": (
        'y = ms.FusedGemm<activation = "LeakyRelu", activation_alpha = 0.2>(x, w, b)',
        {"x": noise(3, 32)},
        PACKED,
    ),
    "fused conv": (
        'y = ms.FusedConv<activation = "Clip", activation_params = [0.0, 2.0]>(x, w)',
        {"x": noise(1, 4, 6, 7)},
        {"w": noise(3, 4, 2, 2)},
    ),
    "attention with a mask": (
        "y = ms.Attention<num_heads = 4>(x, w, b, m)",
        X | {"m": KEPT},
        PACKED,
    ),
    "attention with lengths": (
        "y = ms.Attention<num_heads = 4>(x, w, b, m)",
        X | {"m": np.array([5, 2], I32)},
        PACKED,
    ),
    "causal attention with a past": (
        "y, z = ms.Attention<num_heads = 4, unidirectional = 1>(x, w, b, , past)",
        X | {"past": noise(2, 2, 4, 3, 8)},
        PACKED,
        "y, z",
    ),
    "quantised attention": (
        "y = ms.QAttention<num_heads = 4>(x, w, b, s, s, m, z, wz)",
        {"x": codes(U8, 2, 5, 32), "m": KEPT},
        ZERO | {"w": weights(32, 96), "b": noise(96), "s": F32(0.006)},
    ),
    "cross attention": (
        "y = ms.MultiHeadAttention<num_heads = 2>(q, k, v, b, m, extra)",
        QKV | {"m": KEPT, "extra": noise(1, 2, 3, 5)},
        PACKED,
    ),
    "rotary": (
        "y = ms.RotaryEmbedding<interleaved = 1>(x, at, cos, sin)",
        X | {"at": codes(np.int64, 2, 5) % 9},
        {"cos": noise(9, 4), "sin": noise(9, 4)},
    ),
    "grouped prompt": (*grouped(5, 0, [4, 4]), "y, nk, nv"),
    "grouped prompt in a window": grouped(6, 0, [5], ", local_window_size = 3", packed=True),
    "grouped step": (*grouped(1, 6, [6, 3], ", softcap = 2.0"), "y, nk, nv"),
    "grouped step in a longer cache": grouped(1, 9, [5], ", local_window_size = 3"),
    "grouped second prompt": (*grouped(3, 4, [6], ", rotary_interleaved = 1"), "y, nk, nv"),
    "counted loop": (
        "y, z = Loop"
        + STEP.format(", float[2, 5, 32] seen", "more = Identity(go) seen = Neg(next)")
        + "(n, yes, x)",
        X,
        SQUARE,
        "y, z",
    ),
    "loop that ends early": (
        "y = Loop"
        + STEP.format("", "a = Abs(next) m = ReduceMean<keepdims = 0>(a) more = Less(half, m)")
        + "(n, yes, x)",
        X,
        SQUARE | {"w": noise(32, 32) / 8},
    ),
    "computed branch": (
        """m = ReduceMax<keepdims = 0>(x) c = Less(m, half) y = If(c)<
        then_branch = a () => (float[2, 5, 32] p) { p = Log(x) },
        else_branch = b () => (float[2, 5, 32] q) { q = MatMul(x, w) }>""",
        X,
        SQUARE,
    ),
    "lstm of uneven lengths": (
        'y, h, c = LSTM<hidden_size = 3, direction = "bidirectional">(x, w, r, b, n)',
        {"x": noise(4, 2, 5), "n": np.array([4, 2], I32)},
        {"w": noise(2, 12, 5), "r": noise(2, 12, 3), "b": noise(2, 24)},
        "y, h, c",
    ),
    "gru as torch writes it": (
        "y, h = GRU<hidden_size = 3, linear_before_reset = 1>(x, w, r, b, , first)",
        {"x": noise(4, 2, 5), "first": noise(1, 2, 3)},
        {"w": noise(1, 9, 5), "r": noise(1, 9, 3), "b": noise(1, 18)},
        "y, h",
    ),
    "sequences": (
        """all = SplitToSequence<axis = 1, keepdims = 0>(x) last = SequenceAt(all, back)
        fewer = SequenceErase(all, one) none = SequenceEmpty() lone = SequenceInsert(none, last)
        pair = SequenceConstruct(last, last) n = SequenceLength(lone) it = SequenceAt(pair, n)
        more = SequenceInsert(fewer, it, one)
        y = ConcatFromSequence<axis = 0, new_axis = 1>(more)""",
        X,
        {"back": np.int64(-1), "one": np.int64(1)},
    ),
    "negative ids": ("y = Gather(w, ids)", {"ids": np.array([[-1, 0, -32, 5]])}, PACKED),
    "an image of bytes": (
        "t = Transpose<perm = [0, 3, 1, 2]>(x) y = Add(t, t)",
        IMAGE,
        {},
        "uint8[] y",
    ),
    "an empty output": ("y = Slice(x, one, one)", X, {"one": np.array([1])}, "float[] y"),
    "nodes out of order": ("y = Neg(b) b = Exp(a) a = Abs(x)", X, {}),
}
ON_A_DEVICE = ["dynamic int8", "4 bits with zero points and a short block", "grouped step"]


def saved(tmp_path, name):
    body, inputs, stored, *outputs = CASES[name]
    return write(tmp_path / "model.onnx", body, inputs, stored, *outputs), inputs


@pytest.mark.parametrize("name", CASES)
def test_on_numpy(tmp_path, name):
    assert_matches_runtime(*saved(tmp_path, name))


@pytest.mark.parametrize(
    "name",
    [x if x in ON_A_DEVICE else pytest.param(x, marks=pytest.mark.exhaustive) for x in CASES],
)
def test_on_wgpu(tmp_path, name):
    assert_matches_runtime(*saved(tmp_path, name), "wgpu")


@pytest.mark.parametrize(
    ("name", "format"),
    [
        ("dynamic int8", "q8_0"),
        ("qdq matmul", "q8_0"),
        ("a quantised table", "q8_0"),
        ("4 bits", "q4_0"),
        ("4 bits with float zero points", "q4_0"),
        ("qdq in blocks of int4", "q4_0"),
    ],
)
def test_codes_stay_packed(tmp_path, name, format):
    compilation = opened(saved(tmp_path, name)[0]).compile()
    stored = [x for x in compilation.fused.nodes if isinstance(x.op, Param)]
    largest = max(stored, key=lambda node: node.type.size)
    assert largest.op.weight.format == format
    nodes, launches = compilation.fused.nodes, compilation.program.launches
    assert all(nodes[x.nodes[-1]].type.size != largest.type.size for x in launches)


@pytest.mark.parametrize(
    ("name", "class_id"),
    [
        ("attention with a mask", "flash_prefill"),
        ("quantised attention", "flash_prefill"),
        ("grouped prompt", "flash_prefill"),
        ("grouped step", "flash_decode"),
        ("skip norm", "layer_norm"),
        ("rotary", "rope"),
        ("4 bits", "gemm_dequant_inkernel"),
        ("qdq matmul", "gemm_dequant_inkernel"),
    ],
)
def test_a_fused_op_can_be_switched_apart(tmp_path, name, class_id):
    path, inputs = saved(tmp_path, name)
    session = opened(path, inputs=inputs)
    assert class_id in fired(session)
    launches = len(session.compile().program.launches)
    session.profile = session.profile.with_class(class_id, False)
    assert class_id not in fired(session)
    assert len(session.compile().program.launches) > launches
    np.testing.assert_allclose(session.run()["y"], opened(path).run(inputs)["y"], atol=1e-5)
