"""Each op alone in a file, with every operand an input, against its formula."""

import numpy as np
import pytest
import rlx_formulas as f
from rlx_file import RlxFile

from rlx_studio import Session, StudioError

X, GAIN, KEYS, TABLE = (2, 3, 8), (8,), (2, 5, 8), (7, 2)
EPS, HEADS = {"eps": 1e-5}, {"num_heads": 2, "head_dim": 4}
SCAN = [(2, 3, 2, 4)] * 3 + [(2, 3, 2)] * 2
NORM, HEAD_NORM, FFN = [GAIN, GAIN], [(4,), (4,)], [(8, 6), (8, 6), (6, 8)]
MTP = {"num_kv_heads": 1, "n_rot": 2, "n_embd": 8, "n_ff": 6, "mtp_vocab": 9}
CONV = {"kernel_size": [3, 2], "stride": [2, 2], "padding": [1, 1], "dilation": [1, 1], "groups": 1}
CHAIN = [
    {"Binary": ["Sub", {"Input": 1}, {"Input": 0}]},
    {"Compare": ["Gt", {"Step": 0}, {"Input": 0}]},
    {"Activation": ["Tanh", {"Step": 0}]},
    {"Cast": ["F32", {"Step": 2}]},
    {"Where": [{"Step": 1}, {"Step": 3}, {"Input": 1}]},
]


def attend(mask, **options):
    return {"Attention": HEADS | {"mask_kind": mask} | options}


def reduce(op, axes, keep_dim):
    return {"Reduce": {"op": op, "axes": axes, "keep_dim": keep_dim}}


ACTIVATIONS = {
    "Gelu": f.gelu,
    "GeluApprox": lambda x: x * f.sigmoid(np.sqrt(8 / np.pi) * (x + 0.044715 * x**3)),
    "Silu": f.silu,
    "Relu": lambda x: x * (x > 0),
    "Sigmoid": f.sigmoid,
    "Rsqrt": lambda x: x**-0.5,
    "Neg": np.negative,
    "Atan": np.arctan,
} | {name: getattr(np, name.lower()) for name in "Tanh Exp Log Sqrt Abs Sin Cos Tan Round".split()}  # noqa: SIM905
BINARY = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}
BINARY |= {"Max": np.maximum, "Min": np.minimum, "Pow": np.power}
COMPARE = {"Eq": np.equal, "Ne": np.not_equal, "Lt": np.less, "Le": np.less_equal}
COMPARE |= {"Gt": np.greater, "Ge": np.greater_equal}

CASES = [
    *(({"Activation": name}, [X], formula) for name, formula in ACTIVATIONS.items()),
    *(({"Binary": name}, [X, GAIN], formula) for name, formula in BINARY.items()),
    *(({"Compare": name}, [X, np.ones(8)], formula) for name, formula in COMPARE.items()),
    ("Where", [np.array([0.0, 2.0] * 4), X, X], np.where),
    ({"Cast": {"to": "F16"}}, [X], lambda x: x.astype(np.float16)),
    ({"Cast": {"to": "I64"}}, [np.array([-1.7, 2.9])], np.trunc),
    (
        {"ElementwiseRegion": {"chain": CHAIN, "num_inputs": 2, "input_modulus": [0, 8]}},
        [X, GAIN],
        lambda a, b: np.where(b - a > a, np.tanh(b - a), b),
    ),
    ("MatMul", [X, (8, 8)], np.matmul),
    ("MatMul", [X, (2, 8, 5)], np.matmul),
    ({"LayerNorm": EPS | {"axis": 2}}, [X, *NORM], f.layer_norm),
    ({"RmsNorm": EPS}, [X, *NORM], f.rms),
    ({"Softmax": {"axis": 0}}, [X], lambda x: f.softmax(x, 0)),
    ({"Softmax": {"axis": -1}}, [X], f.softmax),
    (reduce("Sum", [0, 2], False), [X], lambda x: x.sum((0, 2))),
    (reduce("Mean", [2], True), [X], lambda x: x.mean(2, keepdims=True)),
    (reduce("Max", [1], True), [X], lambda x: x.max(1, keepdims=True)),
    (reduce("Min", [0, 1, 2], False), [X], np.min),
    (attend("None"), [X, KEYS, KEYS], f.attention),
    (attend("Causal"), [X, KEYS, KEYS], lambda *x: f.attention(*x, f.causal)),
    (
        attend({"SlidingWindow": 1}, score_scale=0.9, attn_logit_softcap=1.5),
        [X, KEYS, KEYS],
        lambda *x: f.attention(*x, lambda s: f.causal(1.5 * np.tanh(s / 1.5), 1), 0.9),
    ),
    (
        {"Attention": HEADS | {"mask": "Custom"}},
        [X, KEYS, KEYS, np.array([[1.0, 1, 0, 1, 0], [0, 1, 1, 1, 1]])],
        lambda *x: f.attention(*x[:3], lambda s: np.where(x[3][:, None, None], s, -np.inf)),
    ),
    (attend("Bias"), [X, KEYS, KEYS, (2, 2, 3, 5)], lambda *x: f.attention(*x[:3], x[3].__add__)),
    ({"Rope": {"head_dim": 4, "n_rot": 4}}, [X, TABLE, TABLE], f.rope),
    ({"RoPE": {"head_dim": 4, "n_rot": 2}}, [X, TABLE, TABLE], lambda *x: f.rope(*x, n_rot=2)),
    (
        {"Rope": {"head_dim": 4, "n_rot": 4, "style": "GptJ"}},
        [X, TABLE, TABLE],
        lambda *x: f.rope(*x, neighbours=True),
    ),
    ({"Gather": {"axis": 0}}, [TABLE, np.array([[6.0, 0]])], lambda x, _: x[None, [6, 0]]),
    ({"Gather": {"axis": 2}}, [X, np.array([7.0, 1])], lambda x, _: x[..., [7, 1]]),
    ({"Gather": {"axis": 1}}, [X, np.array([[2.0], [0]])], lambda x, _: x[[0, 1], [2, 0], None]),
    ({"Narrow": {"axis": 2, "start": 3, "len": 2}}, [X], lambda x: x[..., 3:5]),
    ({"Concat": {"axis": 1}}, [X, KEYS] * 4, lambda *x: np.concatenate(x, 1)),
    ({"Reshape": {"new_shape": [-1, 4]}}, [X], lambda x: x.reshape(12, 4)),
    ({"Transpose": {"perm": [2, 0, 1]}}, [X], lambda x: np.moveaxis(x, 2, 0)),
    ({"Expand": {"target_shape": [3, 8]}}, [GAIN], lambda x: np.tile(x, (3, 1))),
    ({"Conv": CONV}, [(2, 3, 5, 6), (4, 3, 3, 2)], f.conv),
    ({"Linear": {"activation": None, "has_bias": False}}, [X, (8, 5)], np.matmul),
    *(
        ({name: {"activation": "Gelu"}}, [X, (8, 8), GAIN], lambda x, w, b: f.gelu(x @ w + b))
        for name in ("Linear", "LinearFused", "FusedMatMulBiasAct")
    ),
    ({"SharedLinearPair": {"slot": 1}}, [X, (8, 8), (8, 8)], lambda x, _, w: x @ w),
    ("SwiGLU", [X, *FFN], lambda x, up, gate, down: (f.silu(x @ gate) * (x @ up)) @ down),
    ({"FusedSwiGLU": {"gate_first": False}}, [X], lambda x: x[..., :4] * f.silu(x[..., 4:])),
    ({"FusedSwiGLU": {"gate_first": True}}, [X], lambda x: f.silu(x[..., :4]) * x[..., 4:]),
    ({"ResidualRmsNorm": EPS}, [X, X, *NORM], lambda x, r, *w: f.rms(x + r, *w)),
    ({"FusedResidualRmsNorm": EPS}, [X, X, *NORM], lambda x, r, *w: f.rms(x + r, *w)),
    (
        {"FusedResidualLN": EPS | {"has_bias": True}},
        [X, X, GAIN, *NORM],
        lambda x, r, b, *w: f.layer_norm(x + r + b, *w),
    ),
    ({"GatedDeltaNet": {"state_size": 4, "carry_state": False}}, SCAN, f.delta_net),
    ({"GatedDeltaNet": {"state_size": 4, "carry_state": True}}, [*SCAN, (2, 2, 4, 4)], f.delta_net),
    ({"DepthwiseConv1dCausal": {"kernel_size": 3}}, [X, (8, 1, 1, 3), (2, 2, 8)], f.depthwise),
    (
        {"DequantMatMul": {"scheme": {"Int8BlockAsym": {"block_size": 4}}}},
        [X, (8, 5), (2, 5), (2, 5)],
        lambda x, w, scale, zero: x @ ((w - zero.repeat(4, 0)) * scale.repeat(4, 0)),
    ),
    (
        {"LlamaDecoderBlock": HEADS | EPS | {"num_kv_heads": 1, "mask": "Causal"}},
        [X, *NORM, (8, 8), (8, 4), (8, 4), (8, 8), *NORM, *FFN, TABLE, TABLE],
        f.decoder_block,
    ),
    (
        {"Qwen35MtpHead": HEADS | EPS | MTP},
        [
            *(X, np.array([[8.0, 0, 3], [1, 1, 5]]), TABLE, TABLE, np.array([2.0, 1])),
            *((9, 8), *NORM, *NORM, (16, 8), *NORM, (8, 16), (8, 4), (8, 4)),
            *(*HEAD_NORM, *HEAD_NORM, (8, 8), *NORM, *FFN, *NORM, (8, 9)),
        ],
        f.mtp_head,
    ),
]
POSITIVE = [{"Activation": name} for name in ("Log", "Sqrt", "Rsqrt")] + [{"Binary": "Pow"}]


def one_op(path, op, operands, formula):
    """The file, its inputs, and what it should give."""
    random, file = np.random.default_rng(1), RlxFile()
    arrays = [random.uniform(-1, 1, x) if isinstance(x, tuple) else x for x in operands]
    arrays = [np.float32(np.abs(x) if op in POSITIVE else x) for x in arrays]
    if "Compare" in op:
        arrays[0] = np.rint(2 * arrays[0])
    expected = formula(*map(np.float64, arrays))
    inputs = [file.input(f"x{index}", *x.shape) for index, x in enumerate(arrays)]
    file.block(op, inputs, expected.shape, "Bool" if expected.dtype == bool else "F32")
    return file.write(path), {f"x{index}": x for index, x in enumerate(arrays)}, expected


@pytest.mark.parametrize(("op", "operands", "formula"), CASES, ids=[str(c[0])[:50] for c in CASES])
def test_an_op_computes_its_formula(tmp_path, op, operands, formula):
    path, inputs, expected = one_op(tmp_path / "op.json", op, operands, formula)
    got = Session(path, backend="numpy", isolate=False).run(inputs)["output"]
    assert got.shape == expected.shape
    np.testing.assert_allclose(got, np.float64(expected), rtol=2e-5, atol=2e-5)


def test_integers_are_exact_or_refused(tmp_path):
    file = RlxFile()
    x = file.block({"Input": {"name": "x"}}, [], [2], "I64")
    long = file.constant(np.array([2**25 + 1, 3]), "I64")
    file.op(
        reduce("Sum", [0], False), [file.op({"Binary": "Mul"}, [x, long], [2], "I64")], [], "I64"
    )
    session = Session(file.write(tmp_path / "sum.json"), backend="numpy", isolate=False)
    assert session.run({"x": np.array([3, 2])}) == {"output": 3 * 2**25 + 9}
    with pytest.raises(StudioError, match=r"node 2 \(Binary\): an integer there reaches 2\^31"):
        session.run({"x": np.array([64, 2])})
