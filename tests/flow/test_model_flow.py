"""Stages against their formulas in plain NumPy, and flows against transformers."""

import json
import math
import re
from pathlib import Path

import ml_dtypes  # noqa: F401 (teaches NumPy bfloat16)
import numpy as np
import pytest
from safetensors.numpy import load_file

from rlx_studio.errors import StudioError
from rlx_studio.flow.decoder.specs import SelfAttnPrefillSpec
from rlx_studio.flow.layer_stack import LayerStack
from rlx_studio.flow.model_flow import ModelFlow
from rlx_studio.flow.shape import DType, Shape
from rlx_studio.flow.specs import LlamaDecoderSpec, MaskKind, RopeTablesStage
from rlx_studio.flow.weights import MapWeights, RandomWeights
from rlx_studio_numpy.interpreter import interpret

ROOT = Path(__file__).parents[2]
RANDOM = np.random.default_rng(0)
SHAPES = {
    "x": (2, 5, 6),
    "gain": (6,),
    "shift": (6,),
    "table": (7, 6),
    "mlp.gate_proj.weight": (9, 6),
    "mlp.up_proj.weight": (9, 6),
    "mlp.down_proj.weight": (6, 9),
    "ffn.intermediate.dense.weight": (9, 6),
    "ffn.intermediate.dense.bias": (9,),
    "ffn.output.dense.weight": (6, 9),
    "ffn.output.dense.bias": (6,),
    "q": (16, 6),
    "k": (8, 6),
    "v": (8, 6),
}
W = {key: RANDOM.standard_normal(shape, np.float32).astype(float) for key, shape in SHAPES.items()}
X, IDS = W["x"], RANDOM.integers(7, size=(2, 5))
GATE, UP, DOWN = (W[f"mlp.{part}_proj.weight"] for part in ("gate", "up", "down"))
TABLES = RopeTablesStage.from_frequencies(8, [1, 0.1])


def start():
    return ModelFlow("test").input("x", Shape(X.shape)).input("ids", Shape(IDS.shape, DType.F32))


def run(flow):
    return interpret(flow.build(W).hir, {"x": X, "ids": IDS})


def rms(x):
    return x / np.sqrt((x**2).mean(-1, keepdims=True) + 0.1) * W["gain"]


def gelu_ffn(x):
    inner = x @ W["ffn.intermediate.dense.weight"].T + W["ffn.intermediate.dense.bias"]
    inner = 0.5 * inner * (1 + np.vectorize(math.erf)(inner / math.sqrt(2)))
    return inner @ W["ffn.output.dense.weight"].T + W["ffn.output.dense.bias"]


STANDARD = (X - X.mean(-1, keepdims=True)) / np.sqrt(X.var(-1, keepdims=True) + 0.1)
GATED = (X @ GATE.T / (1 + np.exp(-X @ GATE.T)) * (X @ UP.T)) @ DOWN.T
FORMULAS = {
    "linear": (start().linear("table", True), X @ W["table"].T),
    "linear_in_out": (start().linear("mlp.down_proj.weight", False), X @ DOWN),
    "rms_norm": (start().zero_beta(6).rms_norm("gain", 0.1), rms(X)),
    "layer_norm": (start().layer_norm("gain", "shift", 0.1), STANDARD * W["gain"] + W["shift"]),
    "gather_add": (start().gather_add("ids", "table"), X + W["table"][IDS]),
    "position_add": (start().position_add("table"), X + W["table"][:5]),
    "swiglu": (start().swiglu_hf_mlp("mlp"), GATED),
    "gelu_ffn": (start().gelu_ffn("ffn"), gelu_ffn(X)),
    "cls_token_pool": (start().cls_token_pool(2, 6), X[:, 0]),
    "gather_last_token_at": (start().gather_last_token_at(2, 4), X[:, 3:4]),
    "residual": (start().residual_save().rms_norm("gain", 0.1).residual_add(), X + rms(X)),
    "repeat_layers": (start().repeat_layers(3, lambda i: lambda _, x: x * 2 + i), 8 * X + 4),
    "custom": (start().custom(lambda emit, x: x * emit.load_param("gain")), X * W["gain"]),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_stage(name):
    flow, expected = FORMULAS[name]
    np.testing.assert_allclose(run(flow)["output"], expected, rtol=1e-9, strict=True)


@pytest.mark.parametrize(
    ("mask", "sees", "scale", "softcap"),
    [
        (MaskKind.CAUSAL, lambda query, key: key <= query, None, None),
        (MaskKind.NONE, lambda query, key: True, 0.3, None),
        (MaskKind.sliding_window(2), lambda query, key: 0 <= query - key <= 2, None, 2.0),
    ],
)
def test_self_attention(mask, sees, scale, softcap):
    def rope(head, position):
        turned = (head[:2] + 1j * head[2:]) * np.exp(1j * position * np.array([1, 0.1]))
        return np.concatenate([turned.real, turned.imag])

    q, k, v = ((X @ W[key].T).reshape(2, 5, -1, 4) for key in "qkv")
    expected = np.zeros((2, 5, 4, 4))
    for row, query, head in np.ndindex(2, 5, 4):
        keys = [key for key in range(5) if sees(query, key)]
        turned = np.array([rope(k[row, key, head // 2], key) for key in keys])
        scores = turned @ rope(q[row, query, head], query) * (scale or 0.5)
        weights = np.exp(softcap * np.tanh(scores / softcap) if softcap else scores)
        expected[row, query, head] = weights / weights.sum() @ v[row, keys, head // 2]

    spec = SelfAttnPrefillSpec("q", "k", "v", 4, 4, 2, mask, scale, softcap)
    actual = run(start().rope_tables(TABLES).self_attn_prefill(spec))["output"]
    np.testing.assert_allclose(actual, expected.reshape(2, 5, 16), atol=1e-5)


def test_a_hand_written_llama_matches_transformers():
    case = ROOT / "tests" / "oracle" / "cases" / "llama_bf16_sharded"
    config = json.loads((case / "config.json").read_text())
    weights = {k: v for file in case.glob("*.safetensors") for k, v in load_file(file).items()}
    ids = np.load(case / "inputs.npz")["input_ids"]
    spec = LlamaDecoderSpec(9, 6, 3, 0.005, MaskKind.CAUSAL, Shape([*ids.shape, 54]))
    flow = (
        ModelFlow("llama")
        .input("ids", Shape(ids.shape, DType.I64))
        .rope_tables(RopeTablesStage.from_frequencies(64, 100 ** -(np.arange(3) / 3)))
        .token_embed()
        .llama_prefill_layer(0, spec)
        .llama_decoder_layer(1, spec)
        .final_norm(0.005)
        .lm_head(config["vocab_size"], 54, False)
        .with_weights(weights)
    )
    logits = interpret(flow.build().hir, {"ids": ids})["logits"]
    np.testing.assert_allclose(logits, np.load(case / "expected.npz")["logits"], atol=2e-5)


def test_names_become_scopes_and_weights_are_shared():
    inner = LayerStack.named("inner").rms_norm("gain", 0.1).build()
    hir = start().layer("outer", lambda stack: stack.stage(inner).stage(inner)).build(W).hir
    assert [(node.scope, node.op.label) for node in hir.nodes[2:]] == [
        ("outer/inner", "param"),
        ("outer/inner", "rms_norm"),
        ("outer/inner", "rms_norm"),
    ]


def test_output_labels():
    def tap(emit, x):
        emit.add_output("doubled", x * 2)
        return x

    assert start().custom(tap).hidden_states().build().output_names == ("hidden", "doubled")
    outputs = run(start().custom(tap).outputs(["a", "b", "spare"]))
    np.testing.assert_equal(outputs, {"a": X, "b": 2 * X})


def test_random_weights_depend_on_name_and_seed_alone():
    def values(key, seed):
        return RandomWeights(seed=seed).weight(key, (64, 64)).load()

    np.testing.assert_array_equal(values("a", 0), values("a", 0))
    assert (values("a", 0) != values("b", 0)).any() and (values("a", 0) != values("a", 1)).any()
    assert values("a", 0).std() == pytest.approx(1 / 8, rel=0.05)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: ModelFlow("empty").build(), "no active value"),
        (lambda: ModelFlow("empty").final_norm(0.1).build(), "final_norm needs an active value"),
        (lambda: start().input("x", Shape([1])), "two inputs are named 'x'"),
        (lambda: start().residual_add().build(), "needs an earlier residual_save"),
        (lambda: start().gather_add("id", "table").build(W), "did you mean 'ids'"),
        (lambda: start().linear("absent", True).build(W), "no tensor 'absent'"),
        (lambda: start().linear("table", False).build(W), r"\[7, 6\], but the model needs \[6, \?"),
        (lambda: start().linear("w", True).build(), "the shape of 'w' is unknown"),
        (lambda: start().rope_tables(TABLES).kv_cache(8).build(), "before rope_tables"),
        (lambda: start().kv_cache(9).rope_tables(TABLES).build(), "8 positions, but 9"),
        (lambda: start().kv_cache(8).position_add("table").build(W), "7 positions, but 8"),
        (lambda: attend(start(), 4), "needs an earlier rope_tables"),
        (lambda: attend(start().rope_tables(TABLES), 3), "3 query heads cannot share 2"),
        (lambda: start().input("z", Shape([1], DType.C64)).build(), "'z' is c64"),
        (lambda: Shape([1, 0]), "whole and positive"),
        (lambda: MapWeights().insert("w", [1, 2, 3], [2, 2]), "3 values do not fill"),
    ],
)
def test_mistakes_are_named(attempt, message):
    with pytest.raises(StudioError, match=message):
        attempt()


def attend(flow, heads):
    return flow.self_attn_prefill(SelfAttnPrefillSpec("q", "k", "v", heads, 4, 2)).build()


def test_the_manual_s_examples_run():
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/model-flow.md").read_text(), re.S)
    assert examples
    for example in examples:
        names = {}
        exec(example, names)
        assert names["flow"].build().hir.outputs
