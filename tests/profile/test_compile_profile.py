import pickle

import pytest

from rlx_studio.errors import StudioError
from rlx_studio.files import bundled
from rlx_studio.profile import PRESETS, CompileProfile, carry_over, load_profile
from rlx_studio.profile.fields import FIELDS

DEFAULT = CompileProfile()
SITE = "layer3/self_attn/q_proj"


def test_the_defaults_are_upstreams():
    assert {field.key: DEFAULT.get(field.key) for field in FIELDS} == {
        "fusion.policy": "direct",
        "fusion.target": "auto",
        "fusion.assert_clean": False,
        "fusion.skip": False,
        "passes.dce": True,
        "passes.constant_folding": True,
        "passes.verbose": False,
        "precision.compute": "f32",
        "precision.mixed": "none",
        "backend.metal.skip_fusion": False,
        "backend.metal.unfuse_regions": False,
        "backend.cpu.unfuse_regions": False,
    }


@pytest.mark.parametrize("name", PRESETS)
def test_a_preset_is_the_same_by_name_constructor_and_file(name):
    expected = DEFAULT
    if name.endswith("_decode"):
        expected = DEFAULT.with_setting("fusion.policy", "fusable")
    elif name in ("sam2_memory_attention", "llada2_diffusion"):
        expected = DEFAULT.with_setting("fusion.skip", True)
    assert load_profile(name) == expected
    assert getattr(CompileProfile, name)() == expected
    assert load_profile(bundled("profiles") / f"{name}.rlx.toml") == expected


def test_a_source_that_is_neither_preset_nor_file_says_which_it_was_taken_for(tmp_path):
    with pytest.raises(StudioError, match="did you mean 'llama32_decode'"):
        load_profile("llama_decode")
    with pytest.raises(StudioError, match=r"cannot read .*gone\.rlx\.toml"):
        load_profile(str(tmp_path / "gone.rlx.toml"))


@pytest.mark.parametrize("field", FIELDS, ids=lambda field: field.key)
def test_a_setting_changes_its_own_key_alone(field):
    for choice in field.choices:
        profile = DEFAULT.with_setting(field.key, str(choice).upper())
        assert profile.get(field.key) is choice
        assert profile.with_setting(field.key, field.default) == DEFAULT


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("fusion.skp", "true", "did you mean 'fusion.skip'"),
        ("fusion.skip", "1", "fusion.skip must be false or true, not '1'"),
        ("precision.compute", "f64", "must be f32, f16 or bf16, not 'f64'"),
    ],
)
def test_a_bad_setting_is_named(key, value, message):
    with pytest.raises(StudioError, match=message):
        DEFAULT.with_setting(key, value)


def test_a_site_beats_its_phase_which_beats_the_class():
    profile = (
        DEFAULT.with_class("AddNorm", False)
        .with_class("AddNorm", True, phase="decode")
        .with_class("AddNorm", False, site=SITE)
    )
    assert not profile.is_on("add_norm")
    assert not profile.is_on("add_norm", "prefill", "elsewhere")
    assert profile.is_on("add_norm", "decode", "elsewhere")
    assert not profile.is_on("add_norm", "decode", SITE)
    assert profile.is_on("merged_qkv", "decode", SITE)


@pytest.mark.parametrize(
    "where", [{}, {"phase": "decode"}, {"site": SITE}, {"phase": "prefill", "site": SITE}]
)
def test_toggling_twice_gives_an_equal_profile(where):
    off = DEFAULT.with_class("rope", False, **where)
    assert off != DEFAULT
    assert not off.is_on("rope", **where)
    assert off.with_class("rope", True, **where) == DEFAULT


def test_toggling_a_class_leaves_its_sites_as_they_were():
    profile = DEFAULT.with_class("rope", False, site=SITE)
    assert profile.with_class("rope", False).with_class("rope", True) == profile


def test_the_order_of_toggles_does_not_matter_even_after_pickling():
    one = DEFAULT.with_class("rope", False).with_class("MatMulBias", False)
    other = DEFAULT.with_class("gemm_bias", False).with_class("Rope", False)
    assert len({one, other, pickle.loads(pickle.dumps(one))}) == 1


def test_what_cannot_be_switched_is_refused():
    with pytest.raises(StudioError, match="did you mean 'SparseAttention'"):
        DEFAULT.with_class("sparse_atention", True)
    with pytest.raises(StudioError, match="did you mean 'decode'"):
        DEFAULT.with_class("rope", False, phase="decoding")


def test_carry_over_separates_what_upstream_can_match_from_what_it_cannot():
    profile = (
        DEFAULT.with_class("GemmBias", False)
        .with_class("MergedQkv", False, phase="decode")
        .with_class("FlashDecode", False)
        .with_setting("precision.compute", "bf16")
    )
    carried = carry_over(profile)
    assert [variable.name for variable in carried.variables] == ["RLX_DISABLE_MATMUL_BIAS_FUSION"]
    assert carried.studio_only == ("FlashDecode off", "MergedQkv in decode off")
    assert "precision.compute = bf16: Reads bf16 as f16" in str(carried)
