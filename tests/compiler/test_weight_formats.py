"""Formats by scope, and the encoder that fits scales, against the `gguf` package's decoder."""

import json

import gguf
import numpy as np
import pytest

from rlx_studio.compiler import pipeline
from rlx_studio.compiler.passes.block_encoder import encode
from rlx_studio.compiler.passes.quantise import Quantised, matrices
from rlx_studio.errors import StudioError
from rlx_studio.ir.target import Target
from rlx_studio.ir.types import Format
from rlx_studio.ir.weights import Literal
from rlx_studio.models.open import open_model
from rlx_studio.profile import CompileProfile
from support.oracle import CASES

BITS = {"Q8_0": 8, "Q6_K": 6, "Q5_K": 5, "Q5_1": 5, "Q5_0": 5, "Q4_K": 4, "Q4_1": 4, "Q4_0": 4}
VALUES = np.random.default_rng(0).standard_normal((3, 50, 512), np.float32)
VALUES *= np.repeat(np.linspace(0.01, 0.03, 16, dtype=np.float32), 32)


def squared_errors(data, name):
    return (gguf.dequantize(data, gguf.GGMLQuantizationType[name]) - VALUES) ** 2


@pytest.mark.parametrize("name", BITS)
def test_fitted_blocks_are_as_close_as_their_bits_allow(name):
    errors = squared_errors(encode(VALUES, Format[name], np.ones(512)), name)
    step = 4.8 / 2 ** BITS[name]  # 32 normal values lie within about 2.4 deviations of zero.
    assert errors.mean() < 1.05 * VALUES.var() * step**2 / 12
    if not name.endswith("K"):
        nearest = gguf.quantize(VALUES, gguf.GGMLQuantizationType[name])
        assert errors.mean() < 0.95 * squared_errors(nearest, name).mean()


@pytest.mark.parametrize("name", ["Q4_0", "Q5_1", "Q4_K", "Q6_K"])
def test_an_important_column_is_kept_closer(name):
    weight = Literal.of("w", VALUES)
    plain, weighted = (
        squared_errors(Quantised("w", weight.shape, weight, Format[name], True, x).encoded(), name)
        for x in ("", "500:1000")
    )
    assert weighted[..., 500].mean() < 0.3 * plain[..., 500].mean()


@pytest.mark.parametrize("name", BITS)
@pytest.mark.parametrize("value", [0, 1e-12, 0.5, -0.5])
def test_a_constant_block(name, value):
    data = encode(np.full((1, 256), value, np.float32), Format[name], np.ones(256))
    decoded = gguf.dequantize(data, gguf.GGMLQuantizationType[name])
    np.testing.assert_allclose(decoded, value, atol=2e-3)


@pytest.fixture(scope="module")
def hir(tmp_path_factory):
    config = json.loads((CASES / "llama" / "config.json").read_text())
    config |= {"num_hidden_layers": 16, "hidden_size": 64, "intermediate_size": 256}
    path = tmp_path_factory.mktemp("deep") / "config.json"
    path.write_text(json.dumps(config | {"tie_word_embeddings": False}))
    model = open_model(path)
    return model.graph(model.workload("decode"))


def mixed(*settings):
    profile = CompileProfile()
    for setting in settings:
        profile = profile.with_setting(*f"storage.weights{setting}".split("="))
    return profile


def compiled(hir, profile):
    return pipeline.compile_graph(hir, profile, "decode", Target())


def formats(hir, profile):
    return {x.name: str(x.weight.format) for x in matrices(compiled(hir, profile).mir)}


def test_the_later_setting_wins_where_its_blocks_fit(hir):
    found = formats(hir, mixed("=q8_0", "@layer0/*=q5_0", "@*_proj=q4_k", "@lm_head=as_loaded"))
    assert found["layer0/mlp/down_proj"] == found["layer9/mlp/down_proj"] == "q4_k"
    assert (found["layer0/mlp/up_proj"], found["layer9/mlp/up_proj"]) == ("q5_0", "q8_0")
    assert found["lm_head"] == found["embed"] == "f32"
    assert formats(hir, mixed("@embed=q4_1"))["embed"] == "q4_1"


def test_a_mix_folds_to_the_program_that_every_layer_gives(hir):
    text = mixed("=q8_0", "@layer9/*/up_proj=q4_1").with_setting("storage.scales", "fitted")
    importance = '\n[studio.mix.importance]\n"layer4/mlp/up_proj" = "3:9"\n'
    profile = CompileProfile.from_toml_str(text.to_toml_str() + importance)
    folded = compiled(hir, profile)
    whole = compiled(hir, profile.with_setting("passes.verbose", True))
    assert folded.folded.cuts
    assert not whole.folded.cuts
    assert folded.program.buffers == whole.program.buffers
    weights = [x.weight for x in folded.program.buffers if isinstance(x.weight, Quantised)]
    assert [x.name for x in weights if x.format == "q4_1"] == ["model.layers.9.mlp.up_proj.weight"]
    assert [x.name for x in weights if x.importance] == ["model.layers.4.mlp.up_proj.weight"]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("@layer99/*=q8_0", r"layer99/\* matches no weight of .*layer0/self_attn/q_proj"),
        ("@lm_head=q6_k", "the rows of lm_head hold 64 values, and a block 256"),
        ("@=q8_0", "needs a pattern"),
        ("@lm_head=q3", "must be as_loaded"),
    ],
)
def test_a_setting_that_cannot_apply(hir, setting, message):
    with pytest.raises(StudioError, match=message):
        compiled(hir, mixed(setting))


def test_a_file_keeps_the_order_of_its_formats():
    saved = CompileProfile.from_toml_str(mixed("@Layer0/*=q8_0", "@*=q4_0").to_toml_str())
    edited = saved.with_setting("storage.weights@Layer0/*", "q5_1")
    reopened = CompileProfile.from_toml_str(edited.to_toml_str())
    assert reopened.mix.formats == (("*", "q4_0"), ("Layer0/*", "q5_1"))


@pytest.mark.parametrize("line", ["formats = 3", "importance = {a = '1:0'}", "format = []"])
def test_a_damaged_mix_is_refused(line):
    with pytest.raises(StudioError, match=r"studio\.mix"):
        CompileProfile.from_toml_str(f"[studio.mix]\n{line}")
