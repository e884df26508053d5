"""Compiling each distinct layer once gives what compiling every layer does, for less work."""

import json
from dataclasses import replace

import numpy as np
import pytest

from rlx_studio import ModelFlow, Session, Shape
from rlx_studio.compiler import pipeline
from rlx_studio.compiler.fusion import driver
from rlx_studio.compiler.program import assemble
from rlx_studio.ir.builder import Builder
from rlx_studio.ir.leaves import Param
from rlx_studio.ir.regions import layer_of
from rlx_studio.ir.target import Target
from rlx_studio.ir.types import Type
from rlx_studio.ir.weights import Literal
from rlx_studio.lab.catalog import find_model
from rlx_studio.models.open import open_model
from support.graphs import few_of, profile
from support.oracle import CASES

TARGET = Target(f16=True)
DECODERS = [
    "llama",
    "mistral",
    "mixtral",
    "granite",
    "qwen2",
    "qwen3",
    "gemma2",
    "gemma3_text",
    "phi3",
    "gpt2",
    "qwen2_moe",
    "qwen3_moe",
    "qwen3_5_text",
    "deepseek_v2",
    "deepseek_v3",
]
ENCODERS = ["bert", "roberta", "mpnet", "nomic_bert", "vit", "dinov2", "siglip_vision"]
SAMPLES = [
    "flux2-dev",
    "llada2-mini",
    "resnet-50",
    "sam-vit-base",
    "sam2-hiera-tiny",
    "sam2-memory-attention",
    "sam3-vit",
    str(CASES / "sam3_vision"),
]
QUICK = "llama", "gemma2", "bert"


def slow_unless_quick(names):
    return few_of(names, *QUICK)


def deepened(case, layers, folder):
    config = json.loads((CASES / case / "config.json").read_text())
    config["n_layer" if "n_layer" in config else "num_hidden_layers"] = layers
    if kinds := config.get("layer_types"):
        config["layer_types"] = (kinds * layers)[:layers]
    path = folder / f"{case}{layers}.json"
    path.write_text(json.dumps(config))
    return open_model(path)


def steps(model):
    for phase in ("prefill", "decode") if model.generates else (None,):
        workload = model.workload(phase, past=5 if phase == "decode" else None)
        yield model.graph(workload), workload.phase


def stages(compilation):
    program = compilation.program
    return {
        "mir": (compilation.mir.nodes, compilation.mir.outputs),
        "fused": (compilation.fused.nodes, compilation.fused.outputs),
        "decisions": compilation.decisions,
        "launches": [x._replace(kernel=x.kernel.body.nodes) for x in program.launches],
        "buffers": program.buffers,
        "plan": (program.outputs, program.slots, program.batches, program.feedback),
    }


def agreeing(hir, using, phase="prefill", target=TARGET):
    """The folded compile, once it has been held against that of every layer."""
    folded = pipeline.compile_graph(hir, using, phase, target)
    whole = pipeline.compile_graph(hir, using.with_setting("passes.verbose", "true"), phase, target)
    assert not whole.folded.cuts
    ours, theirs = stages(folded), stages(whole)
    assert [stage for stage in ours if ours[stage] != theirs[stage]] == []
    assert repr(ours["buffers"]) == repr(theirs["buffers"])  # A plain tuple equals a named one.
    return folded


def flipped(using, class_id, phase, site=None):
    if using.is_on(class_id, phase):
        return using.with_class(class_id, False, site=site)
    return using.with_class_and_needs(class_id, site=site)


def tapped(hir, layer):
    last = next(region.span[-1] for region in hir.regions if region.layer == layer)
    return replace(hir, outputs=(last, *hir.outputs), output_names=("tap", *hir.output_names))


@pytest.mark.parametrize("case", slow_unless_quick(DECODERS + ENCODERS))
def test_a_site_switch_and_an_output_in_middle_layers(case, tmp_path):
    layers = 19 if case in QUICK else 31
    for hir, phase in steps(deepened(case, layers, tmp_path)):
        plain = pipeline.compile_graph(hir, profile(), phase, TARGET)
        site = next(x for x in plain.decisions if x.scope == "layer7" and x.status == "fired")
        switched = profile().with_class(site.class_id, False, site=site.site)
        compilation = agreeing(tapped(hir, 9), switched, phase)
        assert compilation.folded.cuts
        off = {x.site for x in compilation.decisions if x.status == "off"}
        assert site.site in off


@pytest.mark.exhaustive
@pytest.mark.parametrize("sample", SAMPLES)
def test_the_same_in_families_whose_depth_is_not_one_number(sample):
    for hir, phase in steps(find_model(sample, False)):
        layers = [x.layer for x in hir.regions if x.layer is not None]
        middle = layers[len(layers) // 2]
        decisions = pipeline.compile_graph(hir, profile(), phase, TARGET).decisions
        site = next(x for x in decisions if layer_of(x.scope) == middle and x.status == "fired")
        switched = profile().with_class(site.class_id, False, site=site.site)
        compilation = agreeing(tapped(hir, middle), switched, phase)
        assert site.site in {x.site for x in compilation.decisions if x.status == "off"}


@pytest.mark.exhaustive
@pytest.mark.parametrize("case", DECODERS + ENCODERS + SAMPLES)
def test_every_class_flipped_everywhere_and_at_one_site(case, tmp_path):
    model = find_model(case, False) if case in SAMPLES else deepened(case, 14, tmp_path)
    for hir, phase in steps(model):
        decisions = agreeing(hir, profile(), phase).decisions
        sites = {x.class_id: None for x in decisions}
        sites |= {x.class_id: x.site for x in decisions if x.site.startswith("layer5/")}
        for class_id, site in sites.items():
            for place in {None, site}:
                agreeing(hir, flipped(profile(), class_id, phase, place), phase)


@pytest.mark.parametrize(
    "using",
    [
        profile(storage__weights="q8_0", storage__activations="int8"),
        profile(precision__compute="f16", precision__mixed="auto", fusion__policy="fusable"),
        profile().with_class_and_needs("KvCacheQuant"),
        profile().with_class_and_needs("HostResidentKv"),
    ],
)
def test_derived_weights_and_state_are_each_layer_s_own(using, tmp_path):
    *_, (hir, phase) = steps(deepened("llama", 7, tmp_path))
    assert agreeing(hir, using, phase).folded.cuts


def test_weights_that_are_packed_or_cut_by_rows_are_each_layer_s_own(tmp_path):
    *_, (hir, phase) = steps(deepened("qwen2", 7, tmp_path))
    compilation = agreeing(hir, profile(), phase, Target(binding_bytes=8192))
    weights = [x for x in compilation.program.buffers if x.weight and ".layers.3." in x.name]
    assert compilation.folded.cuts
    assert any(x.cut_from for x in weights) and any("+" in x.name for x in weights)


@pytest.mark.exhaustive
def test_sites_that_are_several_layers_long_fold_with_a_wider_margin(tmp_path):
    *_, (hir, phase) = steps(deepened("llama", 48, tmp_path))
    compilation = agreeing(hir, profile().with_class("CompensatedResidual", True), phase)
    assert [cut.margin for cut in compilation.folded.cuts] == [8]


def weight(builder, name):
    values = np.random.default_rng(list(name.encode())).normal(0, 0.2, (32, 32))
    return builder.add(Param(Literal.of(name, values)))


def stack(layer, last=lambda x: x, layers=12):
    """`layer` takes a layer's number, the values before it, and a weight."""
    builder = Builder()
    values = [builder.input("x", Type((1, 4, 32))).map("tanh")]
    for number in range(layers):
        with builder.scope(f"layer{number}"):
            values.append(layer(number, values, weight(builder, f"w{number}")))
    return builder.finish({"y": last(values[-1])})


def plain(_, values, w):
    return values[-1] + values[-1].matmul(w).map("tanh")


def alternating(number, values, w):
    return values[-1].matmul(w).map("silu" if number % 3 else "tanh")


def skipping(number, values, w):
    return values[-1].matmul(w) + values[max(number - 2, 0)]


def remembering(number, values, w):
    """Every third layer multiplies the stack's input, which is rounded once for them all."""
    return values[-1].matmul(w) if number % 3 else values[-1] * values[0].matmul(w)


@pytest.mark.parametrize(
    ("hir", "using", "folds"),
    [
        (stack(plain), profile(), True),
        (stack(alternating), profile(), True),
        (stack(remembering), profile(), True),
        (stack(skipping), profile(), False),
        (stack(remembering), profile(storage__activations="int8"), True),
        (stack(plain, last=lambda x: x.narrow(1, 3, 1)), profile(), False),
    ],
    ids=["plain", "period", "one input", "skips", "one rounding", "slice moved through all"],
)
def test_only_what_is_regular_is_folded(hir, using, folds):
    assert bool(agreeing(hir, using).folded.cuts) == folds


class OwnRows(Literal):
    def rows(self, start, count):
        return Literal.of(super().rows(start, count).name, self.values[start : start + count])


def test_a_weight_s_own_way_of_cutting_rows_is_used_in_each_layer():
    def layer(number, values, _):
        both = OwnRows.of(f"both{number}", np.full((64, 32), number))
        return values[-1].matmul(values[-1].builder.add(Param(both)).narrow(0, 32, 32))

    compilation = agreeing(stack(layer), profile())
    assert compilation.folded.cuts
    weights = [x.weight for x in compilation.program.buffers if x.weight]
    assert [(type(x), x.load().max()) for x in weights] == [(Literal, x) for x in range(12)]


def test_each_copied_layer_runs_with_its_own_weights():
    rng = np.random.default_rng(0)
    weights, x = rng.normal(0, 0.2, (9, 32, 32)), rng.normal(size=(1, 4, 32)).astype(np.float32)

    def stage(emit, h):
        for number, values in enumerate(weights):
            with emit.module.scope(f"layer{number}"):
                h = plain(number, [h], h.builder.add(Param(Literal.of(f"w{number}", values))))
        return h

    flow = ModelFlow("m").input("x", Shape([1, 4, 32])).stage(stage)
    with Session(flow, backend="numpy", isolate=False) as session:
        assert session.compile().folded.cuts
        (result,) = session.run({"x": x}).values()
    for values in weights:
        x = x + np.tanh(x @ values.T)
    np.testing.assert_allclose(result, x, atol=1e-4)


def test_the_same_switch_in_every_layer_leaves_them_equal(tmp_path):
    *_, (hir, phase) = steps(deepened("llama", 9, tmp_path))
    using = profile()
    for layer in range(9):
        using = using.with_class("AddNorm", False, site=f"layer{layer}/post_norm")
    assert [cut.dropped for cut in agreeing(hir, using, phase).folded.cuts] == [5]


def test_a_toggle_takes_the_same_work_at_any_depth(tmp_path, monkeypatch):
    def work(layers):
        *_, (hir, phase) = steps(deepened("llama", layers, tmp_path))
        searched, assembled = [], []
        with monkeypatch.context() as patch:
            for module, name, sizes, size in (
                (driver, "find_sites", searched, lambda graph: len(graph.nodes)),
                (assemble, "plan_memory", assembled, len),
            ):
                patch.setattr(module, name, recording(getattr(module, name), sizes, size))
            folded = pipeline.compile_graph(hir, profile("add_norm"), phase, TARGET).folded
        return searched, assembled, len(folded.decisions), len(folded.assembly.launches)

    def recording(function, sizes, size):
        return lambda first, *rest: sizes.append(size(first)) or function(first, *rest)

    assert work(320) == work(4)
