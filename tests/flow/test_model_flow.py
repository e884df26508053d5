"""How a flow composes, labels, builds and fails. Each block's numbers are in test_flow_blocks."""

import json
import re
from pathlib import Path

import ml_dtypes  # noqa: F401 (teaches NumPy bfloat16)
import numpy as np
import pytest
from safetensors.numpy import load_file

from rlx_studio import (
    BuiltModel,
    CompileProfile,
    DType,
    Dynamic,
    FlowExtensionPlan,
    GdnScanStage,
    LayerStack,
    LlamaDecodeLayerSpec,
    LlamaDecoderSpec,
    MapWeights,
    MaskKind,
    ModelFlow,
    ModelRecipe,
    RandomWeights,
    RopeTablesStage,
    SelfAttnPrefillSpec,
    Session,
    Shape,
    SideOutputs,
    StudioError,
    WeightSource,
    register_hir_extension,
)
from rlx_studio.flow import extensions
from rlx_studio_numpy.interpreter import interpret

ROOT = Path(__file__).parents[2]
RANDOM = np.random.default_rng(0)
X, IDS = RANDOM.standard_normal((2, 5, 6)), RANDOM.integers(7, size=(2, 5))
W = {"gain": RANDOM.random(6, np.float32), "table": RANDOM.random((7, 6), np.float32)}
TABLES = RopeTablesStage.from_frequencies(8, [1, 0.1])


@pytest.fixture(autouse=True)
def no_extensions(monkeypatch):
    monkeypatch.setattr(extensions, "_REGISTRY", {})


def start():
    return ModelFlow("test").input("x", Shape(X.shape)).input("ids", Shape(IDS.shape, DType.F32))


def run(flow):
    return evaluate(flow.build(W).hir)


def evaluate(hir):
    return interpret(hir, {"x": X, "ids": IDS})


def affine(shift):
    return lambda _, x: x * 2 + shift


def test_stages_run_in_the_order_given():
    flow = start().raw_stage(affine(1)).raw_stages([affine(2)]).sequence([affine(3)])
    flow.when(False, lambda f: f.custom(affine(100))).when(True, lambda f: f.plugin(affine(4)))
    flow.patch(lambda f: f.plugin_named("p", affine(5))).repeat_layers(2, affine)
    flow.stage(LayerStack().stages([affine(6), affine(7)]).build())
    expected = X
    for shift in (1, 2, 3, 4, 5, 0, 1, 6, 7):
        expected = expected * 2 + shift
    np.testing.assert_allclose(run(flow)["output"], expected)


def test_a_recipe_is_an_object_or_a_function():
    class Doubling(ModelRecipe):
        def assemble(self):
            return start().custom(affine(0))

    assert Doubling().name() == "Doubling"
    np.testing.assert_equal(run(ModelFlow.from_recipe(Doubling()))["output"], 2 * X)
    np.testing.assert_equal(run(ModelFlow.from_recipe(start))["output"], X)


def test_profile_file_warns_when_it_falls_back(tmp_path):
    file, saved = tmp_path / "p.rlx.toml", CompileProfile().with_setting("fusion.skip", True)
    with pytest.warns(UserWarning, match="cannot read .*p.rlx.toml.* uses its default"):
        assert start().profile_file(file, lambda: saved).profile() == saved
    file.write_text("[fusion")
    with pytest.warns(UserWarning, match="p.rlx.toml"):
        assert start().profile_file(file).profile() == CompileProfile()
    saved.save(file)
    assert start().profile_file(file).build().profile == saved


@pytest.mark.parametrize(
    ("plan", "expected"),
    [
        (FlowExtensionPlan(), X),
        (FlowExtensionPlan.only(["b", "absent"]), 2 * X + 2),
        (FlowExtensionPlan.only(["a", "b"]), 2 * (2 * X + 2) + 3),
        (FlowExtensionPlan.all(), 2 * (2 * (2 * X + 2) + 4) + 3),
    ],
)
def test_extensions_run_in_the_order_last_registered(plan, expected):
    for name, shift in (("a", 1), ("b", 2), ("c", 4), ("a", 3)):
        register_hir_extension(
            name, lambda hir, by=shift: hir.outputs.update(output=hir.outputs["output"] * 2 + by)
        )
    np.testing.assert_allclose(run(start().with_extensions(plan))["output"], expected)


def test_a_sink_holds_the_latest_build_and_becomes_outputs():
    sink = SideOutputs()

    def tap(emit, x):
        sink.push(x.map("neg", name="flipped"))
        sink.push(x.map("abs", name="flipped"))
        return x

    flow = start().named_layer("tap", tap)
    assert sink.is_empty()
    flow.build()
    built = flow.build_with(W, None)
    assert sink.drain() == sink.drain() == sink.inner() and len(sink.inner()) == 2
    tapped = built.with_extra_hir_outputs([0]).with_extra_hir_outputs(sink.drain())
    expected = {"output": X, "tap.flipped": -X, "tap.flipped_1": abs(X)}
    np.testing.assert_equal(evaluate(tapped.hir), expected)


def test_a_built_model_converts_without_changing_its_meaning():
    built = start().linear("table", True).build(W)
    assert built.primary_shape == Shape([2, 5, 7])
    hir, params = built.into_parts()
    np.testing.assert_equal(params, {"table": W["table"].ravel()})
    graph = built.into_graph()
    assert (hir.nodes[-1].op.label, graph.nodes[-1].op.label) == ("linear", "matmul")
    doubled = BuiltModel.from_graph(graph, {"table": 2 * params["table"]})
    np.testing.assert_allclose(evaluate(doubled.hir)["output"], 2 * X @ W["table"].T)
    assert built.with_execution_config("llama32_decode").profile == CompileProfile.llama32_decode()
    with pytest.raises(StudioError, match="did you mean 'table'"):
        BuiltModel.from_hir(hir, {"tabel": params["table"]})


def test_a_source_that_hands_out_each_tensor_once_serves_every_build():
    class Draining(WeightSource):
        def __init__(self):
            self.left = dict(W)

        def take(self, key, transpose=False):
            values = self.left.pop(key)
            return values.ravel(), values.shape

    flow = start().linear("table", True).with_weights(Draining())
    for _ in range(2):
        np.testing.assert_allclose(evaluate(flow.build().hir)["output"], X @ W["table"].T)
    np.testing.assert_equal(MapWeights(W).take("table", True), (W["table"].T.ravel(), (6, 7)))


def test_what_a_custom_stage_sees():
    seen = []

    def look(emit, x):
        state = emit.state
        assert state.hidden_shape == state.residual_shape == Shape([2, 5, 6])
        assert state.zero_beta == emit.named("first") != emit.named("second")
        assert state.embed_weight == emit.load_param("table")
        assert emit.wrap(x.id, Shape([Dynamic.BATCH, 5, 6])) == x
        seen.extend(emit.hir_and_params()[1])
        return x

    flow = ModelFlow("test").input("ids", Shape([Dynamic.BATCH, 5])).embed("table").residual_save()
    flow.zero_beta_named("first", 6).zero_beta_named("second", 6).custom(look).build(W, batch=2)
    assert seen == ["table", "first", "second"]


def test_shapes():
    shape = Shape.batch_seq(1, Dynamic.SEQ, 64)
    assert (str(shape), shape.rank, shape.dim(1)) == ("[1, ?1, 64] f32", 3, Dynamic(1))
    assert not shape.is_static and shape.num_elements is shape.size_bytes is None
    assert shape.bind({Dynamic.BATCH: 3}) == shape
    bound = shape.bind({Dynamic.SEQ: 3}).with_dim(-1, 2).with_dtype(DType.BF16)
    assert (bound.dims, bound.num_elements, bound.size_bytes) == ((1, 3, 2), 6, 12)
    assert [Shape.scalar(x).size_bytes for x in DType] == [4, 2, 2, 8, 1, 2, 4, 8, 1, 4, 1, 8]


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
        (lambda: start().load_stream("a").build(), "there is no stream 'a'"),
        (lambda: mix(lambda _, a, b: a), "must return two FlowValues"),
        (lambda: start().custom(lambda *_: 3).build(), "FlowValue or None, not int"),
        (lambda: start().stage(LayerStack()), r"call its build\(\)"),
        (lambda: start().custom(lambda *_: None).build(), "ends with no active value"),
        (lambda: start().with_extra_outputs([99]).build(), "id of a HIR node, not 99"),
        (lambda: start().linear("w", True).build(WeightSource()), "must define take"),
        (lambda: start().cls_token_pool(1, 12).build(), r"needs \[1, \?, 12\]"),
        (lambda: start().gdn_scan(GdnScanStage(4, Shape([1]))).build(), "sets state.gdn"),
        (lambda: start().repeat_vision_layers(1, 6, 2, 0.1).build(), "earlier attn_mask_ones"),
        (lambda: start().repeat_dinov2_layers(1, 6, 4, 0.1), "does not split into 4 heads"),
        (lambda: start().bind_decode_inputs(1, False).build(), "unknown input 'rope_cos'"),
        (lambda: decode(0, False), "bind_decode_inputs that has layer 0"),
        (lambda: decode(1, True), "needs bind_decode_inputs with custom_mask"),
        (lambda: LlamaDecodeLayerSpec(4, 4, 2, 1, 0.1), "do not serve 4 query heads"),
        (lambda: prefill(mask=MaskKind.CUSTOM), "needs an earlier key_mask"),
        (lambda: prefill(mask=MaskKind.BIAS), "takes no BIAS"),
        (lambda: prefill(hidden_shape=Shape([2, 4, 6])), r"needs \[2, 4, 6\]"),
        (lambda: start().input("p", Shape([Dynamic.PAST])).build(past=0), "'p' would be empty"),
        (lambda: Dynamic(7), "a dynamic symbol is one of 0"),
        (lambda: Shape([1, 0]), "whole and positive"),
        (lambda: MapWeights().insert("w", [1, 2, 3], [2, 2]), "3 values do not fill"),
    ],
)
def test_mistakes_are_named(attempt, message):
    with pytest.raises(StudioError, match=message):
        attempt()


def attend(flow, heads):
    return flow.self_attn_prefill(SelfAttnPrefillSpec("q", "k", "v", heads, 4, 2)).build()


def mix(function):
    return start().store_stream("a").dual_stream("mix", "a", "a", function).build()


def prefill(**fields):
    spec = LlamaDecoderSpec(2, 4, 2, 0.1, intermediate_size=4, **fields)
    return start().rope_tables(TABLES).llama_prefill_layer(0, spec).build()


def decode(bound_layers, masked):
    flow = start().input("past_k_0", Shape([2, 3, 8])).input("past_v_0", Shape([2, 3, 8]))
    flow.rope_tables(TABLES).bind_decode_inputs(bound_layers, False)
    spec = LlamaDecodeLayerSpec(2, 4, 2, 1, 0.1, masked)
    return flow.llama_decode_layer(0, spec, SideOutputs()).build()


MANUAL = (ROOT / "docs/model-flow.md").read_text()


@pytest.mark.parametrize("example", re.findall(r"```python\n(.*?)```", MANUAL, re.S), ids=len)
def test_the_manual_s_examples_run(example, tmp_path):
    script = tmp_path / "example.py"
    script.write_text(example)
    with Session(script, backend="numpy", isolate=False) as session:
        outputs = session.run()
    assert outputs and all(np.isfinite(x).all() and x.any() for x in outputs.values())


def test_the_manual_names_every_method():
    methods = [name for name in dir(ModelFlow) if not name.startswith("_")]
    assert [name for name in methods if not re.search(rf"[`.]{name}\b", MANUAL)] == []
