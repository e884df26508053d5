"""Every block against its formula, through the compiler, on both backends."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from flow_formulas import (
    EPS,
    FREQUENCIES,
    Formulas,
    attend,
    causal,
    delta_rule,
    everything,
    rope,
    where,
)

from rlx_studio import (
    BertEncoderLayerSpec,
    BertQkvStyle,
    GdnInputs,
    GdnScanStage,
    LlamaDecodeLayerSpec,
    LlamaDecoderSpec,
    MaskKind,
    ModelFlow,
    RopeTablesStage,
    SelfAttnPrefillSpec,
    Session,
    Shape,
    SideOutputs,
)

B, S, H, PAST = 2, 5, 8, 3
TABLES = RopeTablesStage.from_frequencies(8, FREQUENCIES)
MASK = np.array([[1, 1, 0, 1, 0], [0, 1, 1, 1, 1]], float)
LLAMA = LlamaDecoderSpec(4, 4, 2, EPS, MaskKind.CAUSAL, Shape([B, S, H]))
CASES = {}


class Case(Formulas):
    """A flow whose first input is `x`. A case adds stages, and returns the outputs it expects."""

    def __init__(self):
        super().__init__()
        self.flow, self.inputs = ModelFlow("case"), {}
        self.x = self.given("x", self.draw(B, S, H))

    def given(self, name, values):
        self.flow.input(name, Shape(values.shape))
        self.inputs[name] = values
        return values

    def ids(self):
        return self.given("ids", self.random.integers(7, size=(B, S)))


def case(**variants):
    def register(function):
        for variant, arguments in (variants or {"": ()}).items():
            name = "-".join(filter(None, [function.__name__, variant]))
            CASES[name] = partial(function, *arguments)

    return register


def window(row, query, key):
    return 0 <= query - key <= 2


@case(tied=[True], untied=[False])
def embed_norm_and_head(tied, c):
    ids, table = c.ids(), c.weight("model.embed_tokens.weight", 7, H)
    c.flow.custom(lambda emit, _: emit.flow_input("ids")).token_embed()
    c.flow.zero_beta(H).final_norm(EPS).lm_head(7, H, tied)
    normed = c.rms(table[ids], "model.norm")
    return [normed @ table.T if tied else c.dense(normed, "lm_head", 7, False)]


@case()
def lookups(c):
    ids = c.ids()
    c.flow.gather_from_input("ids", "a").gather_add("ids", "b").position_add("c")
    return [c.weight("a", 7, H)[ids] + c.weight("b", 7, H)[ids] + c.weight("c", 6, H)[:S]]


@case()
def linear(c):
    c.flow.linear("out_in", True).linear("in_out", False)
    return [c.x @ c.weight("out_in", 7, H).T @ c.weight("in_out", 7, 3)]


@case()
def layer_norm(c):
    c.flow.layer_norm("norm.weight", "norm.bias", EPS)
    return [c.ln(c.x, "norm")]


@case()
def rms_norm_and_residual(c):
    c.flow.residual_save().rms_norm("norm.weight", EPS).residual_add()
    return [c.x + c.rms(c.x, "norm")]


@case()
def swiglu(c):
    c.flow.swiglu(*(f"a.{part}_proj.weight" for part in ("gate", "up", "down"))).swiglu_hf_mlp("b")
    return [c.swiglu(c.swiglu(c.x, "a"), "b")]


@case()
def gelu_ffn(c):
    c.flow.gelu_ffn("ffn")
    return [c.gelu_ffn(c.x, "ffn")]


@case()
def cls_token_pool(c):
    c.flow.cls_token_pool(B, H)
    return [c.x[:, 0]]


@case()
def gather_last_token_at(c):
    c.flow.gather_last_token_at(B, 4)
    return [c.x[:, 3:4]]


@case(undeclared=[False], declared=[True])
def gather_last_token_dynamic(declared, c):
    (c.given if declared else c.inputs.setdefault)("last_token_idx", np.array([4, 1]))
    c.flow.gather_last_token_dynamic(B)
    return [np.stack([c.x[0, 4:5], c.x[1, 1:2]])]


@case(
    causal=[MaskKind.CAUSAL, causal, None, None],
    scaled=[MaskKind.NONE, everything, 0.3, None],
    capped_window=[MaskKind.sliding_window(2), window, None, 2.0],
    custom=[MaskKind.CUSTOM, where(MASK), None, None],
)
def self_attn_prefill(kind, sees, scale, softcap, c):
    if kind == MaskKind.CUSTOM:
        c.given("mask", MASK)
        c.flow.key_mask("mask")
    spec = SelfAttnPrefillSpec.hf_layer("p", 4, 4, 2)
    spec = replace(spec, mask=kind, score_scale=scale, attn_logit_softcap=softcap)
    c.flow.rope_tables(TABLES).self_attn_prefill(spec)
    return [attend(*c.qkv(c.x, "p"), sees, scale or 0.5, softcap)]


@case(fresh=[False], carried=[True])
def gdn_scan(carried, c):
    q, k, v = (c.draw(B, S, 2, 4) for _ in range(3))
    q, k = (x / np.linalg.norm(x, axis=-1, keepdims=True) for x in (q, k))
    operands = q, k, v, -abs(c.draw(B, S, 2)), c.random.random((B, S, 2))
    for name, values in zip(GdnInputs._fields, operands, strict=True):
        c.given(name, values)
    start = c.given("memory", c.draw(B, 2, 4, 4))

    def prepare(emit, x):
        emit.state.gdn = GdnInputs(*map(emit.flow_input, GdnInputs._fields))
        emit.set_named("state", emit.flow_input("memory"))
        return x

    stage = GdnScanStage.prefill(4, Shape([B, S, 2, 4]))
    c.flow.custom(prepare).gdn_scan(stage.with_carry("state") if carried else stage)
    return delta_rule(*operands, start * carried)[: 1 + carried]


@case(
    prefill=["llama_prefill_layer", MaskKind.CAUSAL, causal],
    windowed=["llama_decoder_layer", MaskKind.sliding_window(2), window],
    composed=["llama_prefill_layer_composed", MaskKind.NONE, causal],
)
def llama_layer(method, kind, sees, c):
    getattr(c.flow.zero_beta(H).rope_tables(TABLES), method)(3, replace(LLAMA, mask=kind))
    return c.llama(c.x, 3, sees)[:1]


@case()
def llama_kv_tap(c):
    sink = SideOutputs()
    c.flow.rope_tables(TABLES).llama_kv_tap(0, 4, EPS, sink).llama_prefill_layer(0, LLAMA)
    c.flow.with_extra_outputs(sink)
    return c.llama(c.x, 0)


@case(causal=[False], masked=[True])
def llama_decode_layer(masked, c):
    angles = np.outer(PAST + np.arange(S), FREQUENCIES)
    if masked:
        mask = c.given("mask", np.concatenate([MASK[::-1, :PAST], MASK], axis=1))
        c.flow.rope_tables(RopeTablesStage.param(S, 2, np.cos(angles), np.sin(angles)))
    else:
        c.given("rope_cos", np.cos(angles))
        c.given("rope_sin", np.sin(angles))
    sees = where(mask) if masked else lambda row, query, key: key <= query + PAST
    spec = LlamaDecodeLayerSpec(4, 4, 2, 2, EPS, masked, Shape([B, S, H]))
    sink, x, caches = SideOutputs(), c.x, []
    c.flow.bind_decode_inputs(2, masked).with_extra_outputs(sink)
    for index in range(2):
        past = [c.given(f"past_{part}_{index}", c.draw(B, PAST, 8)) for part in "kv"]
        c.flow.llama_decode_layer(index, spec, sink)
        x, *grown = c.llama(x, index, sees, past)
        caches += grown
    return [x, *caches]


@case()
def bert_encoder_layer(c):
    c.given("attention_mask", MASK)
    c.flow.bert_encoder_layer(BertEncoderLayerSpec.hf("p", BertQkvStyle.MPNET, H, 2, EPS))
    return [c.bert(c.x, "p", ["attn.q", "attn.k", "attn.v"], MASK)]


@case()
def repeat_bert_layers(c):
    c.given("attention_mask", MASK)
    c.flow.repeat_bert_layers(2, "bert", BertQkvStyle.BERT, H, 2, EPS)
    layer = partial(c.bert, qkv_keys=["self.query", "self.key", "self.value"], mask=MASK)
    return [layer(layer(c.x, "bert.encoder.layer.0"), "bert.encoder.layer.1")]


@case()
def repeat_nomic_layers(c):
    c.given("attention_mask", MASK)
    c.flow.rope_tables(TABLES).repeat_nomic_layers(2, H, 2, 4, EPS)
    return [c.nomic(c.nomic(c.x, "encoder.layers.0", MASK), "encoder.layers.1", MASK)]


@case()
def repeat_dinov2_layers(c):
    c.flow.attn_mask_ones(B, S).repeat_dinov2_layers(2, H, 2, EPS)
    return [c.dinov2(c.dinov2(c.x, "blocks.0"), "blocks.1")]


@case(vision=["repeat_vision_layers"], siglip=["repeat_siglip_layers"])
def vision_layers(method, c):
    getattr(c.flow.attn_mask_ones(B, S), method)(2, H, 2, EPS)
    return [c.vision(c.vision(c.x, "layers.0"), "layers.1")]


@case()
def streams(c):
    y = c.given("y", c.draw(B, S, H))
    c.flow.bind_inputs_to_streams([("y", "b")]).custom(lambda _, x: x * 3).store_stream("a")
    c.flow.dual_stream("mix", "a", "b", lambda _, a, b: (a + b, a * b))
    c.flow.residual_save().load_stream("b").residual_add()
    c.flow.plugin(lambda emit, x: x - emit.stream("a"))
    return [3 * c.x + 3 * c.x * y - (3 * c.x + y)]


@case()
def custom_attention_with_a_bias(c):
    bias, memory = c.given("bias", c.draw(B, 2, S, 7)), c.given("memory", c.draw(B, 7, 4))

    def stage(emit, x):
        hir, kv = emit.hir(), emit.flow_input("memory")
        q = hir.rope(x, emit.state.rope_cos, emit.state.rope_sin, 4)
        return hir.attention(q, kv, kv, 4, MaskKind.BIAS, emit.flow_input("bias"))

    c.flow.rope_tables(TABLES).custom(stage)
    return [attend(rope(c.x), memory, memory, bias=bias)]


@case()
def custom_norms_and_networks(c):
    def stage(emit, x):
        hir, load = emit.hir(), emit.load_param
        x = hir.layer_norm(x, load("a.weight"), load("a.bias"), EPS)
        x = hir.swiglu(x, **{x: load(f"b.{x}_proj.weight") for x in ("gate", "up", "down")})
        x = hir.linear(hir.rms_norm(x, load("c.weight"), EPS), load("d.weight"), load("d.bias"))
        return hir.softmax(x)

    c.flow.custom(stage)
    odds = np.exp(c.dense(c.rms(c.swiglu(c.ln(c.x, "a"), "b"), "c"), "d", 3))
    return [odds / odds.sum(-1, keepdims=True)]


@pytest.mark.parametrize("backend", ["numpy", "wgpu"])
@pytest.mark.parametrize("name", CASES)
def test_block(name, backend):
    c = Case()
    expected = CASES[name](c)
    with Session(c.flow.with_weights(c.weights), backend=backend, isolate=False) as session:
        outputs = session.run(c.inputs)
    for got, wanted in zip(outputs.values(), expected, strict=True):
        assert got.shape == wanted.shape
        np.testing.assert_allclose(got, wanted, rtol=0, atol=1e-5 * np.abs(wanted).max())
