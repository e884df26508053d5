import tomllib
from functools import reduce
from pathlib import Path

import pytest

from rlx_studio.errors import StudioError
from rlx_studio.profile import CompileProfile
from rlx_studio.profile.fields import FIELDS, OWN_FIELDS

FORMAT_1 = Path(__file__).parents[1] / "promises" / "released" / "format_1.rlx.toml"
SITE = "layer3/self_attn/q_proj"

# Each sets fusion.skip, switches AddNorm off, and has a comment and a foreign table to keep.
LAYOUTS = {
    "headers": "[fusion]\nskip = true # keep\n[tool]\nx = 1\n[studio.classes]\nadd_norm = false\n",
    "dotted": "backend.metal.skip_fusion = false\nfusion.skip = true # keep\ntool.x = 1\n"
    "studio.classes.add_norm = false\n",
    "inline": "fusion = {skip = true} # keep\ntool = {x = 1}\n"
    "studio = {classes = {add_norm = false}}\n",
    "scattered": "[studio.classes]\nadd_norm = false\n[backend.cpu]\n[tool]\nx = 1\n[fusion]\n"
    "skip = true # keep\n[backend.wgpu]\ny = 2\n[studio]\nformat = 1\n",
    "other case": '[Fusion]\nSkip = true # keep\nPolicy = "Direct"\n[tool]\nx = 1\n[passes]\n'
    "constant-folding = true\n[Studio.Classes]\nAddNorm = false\n",
    "windows": "\ufeff[fusion]\r\nskip = true # keep\r\n[tool]\r\nx = 1\r\n[studio.classes]\r\n"
    "add_norm = false\r\nrope = true\r\n",
}


def assert_upstream_reads(text, profile):
    document = tomllib.loads(text)
    for field in FIELDS:
        assert reduce(dict.get, field.key.split("."), document) == profile.get(field.key)


def test_format_1_opens_whole():
    profile = CompileProfile.from_toml_path(FORMAT_1)
    for field in FIELDS + OWN_FIELDS:
        is_newer = field.key in ("storage.scales", "arithmetic.matmul")
        assert (profile.get(field.key) == field.default) == is_newer
    assert profile.schedules == (("gemv_1x1x576x576x1", (("lanes", 64), ("threads", 128))),)
    step = profile.evidence.steps["decode"]
    assert (step.past, step.bound, step.fired) == (128, 0.01, {"add_norm": 8})
    assert [profile.is_on("add_norm", phase) for phase in ("prefill", "decode")] == [False, True]
    at_site = [profile.is_on("merged_qkv", phase, SITE) for phase in ("prefill", "decode")]
    assert at_site == [True, False]


def test_an_export_holds_all_of_upstreams_keys_and_only_the_switches_that_differ(tmp_path):
    profile = CompileProfile.llama32_decode().with_class("AddNorm", False).with_class("Rope", True)
    profile.save(tmp_path / "out.rlx.toml")
    text = (tmp_path / "out.rlx.toml").read_text()
    assert_upstream_reads(text, profile)
    assert tomllib.loads(text)["studio"] == {"format": 1, "classes": {"add_norm": False}}


def test_awkward_site_names_survive():
    profile = CompileProfile()
    for site in ("a.b", "A.b", 'say "hi"\n', "layer0/add#2", "é"):
        profile = profile.with_class("add_norm", False, site=site)
    assert CompileProfile.from_toml_str(profile.to_toml_str()) == profile


@pytest.mark.parametrize("text", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.filterwarnings("ignore:backend.wgpu is ignored")
def test_any_layout_is_read_and_exported_with_its_comments_and_foreign_tables(text):
    profile = CompileProfile.from_toml_str(text)
    assert profile == CompileProfile().with_setting("fusion.skip", True).with_class(
        "AddNorm", False
    )
    edited = (
        profile.with_setting("fusion.skip", False)
        .with_class("AddNorm", True)
        .with_class("Softmax", False, phase="decode", site=SITE)
    )
    for each in (profile, edited):
        exported = each.to_toml_str()
        assert CompileProfile.from_toml_str(exported) == each
        assert_upstream_reads(exported, each)
        assert tomllib.loads(exported)["tool"] == {"x": 1}
        assert "# keep" in exported


def test_toml_that_is_too_new_for_upstream_is_exported_in_a_form_it_reads():
    profile = CompileProfile.from_toml_str("fusion = {\n  skip = true,\n}\n")
    assert_upstream_reads(profile.to_toml_str(), profile)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[fusion]\nskip = maybe", "broken TOML.*line 2"),
        ("[fusion]\nskip = 1", "fusion.skip must be false or true, not 1"),
        ("[fusion]\ntarget = 'vulkan'", "fusion.target must be auto, .* not 'vulkan'"),
        ("[fusion.skip]", "fusion.skip must be false or true"),
        ("fusion = true", "fusion must be a table"),
        ("[fusion]\nskip = true\nSkip = false", "'skip' and 'Skip' in .fusion. are the same key"),
        ("[studio]\nformat = 2\n[studio.novel]", "studio.format is 2.*up to format 1"),
        ("[studio]\nformat = 'one'", "studio.format must be a positive integer"),
        ("[studio.clases]", "did you mean 'classes'"),
        ("[studio.classes]\nadd_nrom = false", "did you mean 'AddNorm'"),
        ("[studio.classes]\nadd_norm = 0", "studio.classes.add_norm must be true or false"),
        ("[studio.schedules.row_1x8]\nlanes = 1.5", "lanes must be a whole number"),
        ("[studio.evidence]\nmodel = 3", "studio.evidence.model must be a string"),
        ("[studio.storag]\nweights = 'q8_0'", "did you mean 'storage'"),
        ("[studio.classes]\nmlaa = true", "did you mean 'Mla'"),
        ("[studio.classes]\ngemm_bias = true\nMatMulBias = false", "GemmBias .* both on and off"),
        ("[studio.phases.train.classes]", "unknown phase 'train'"),
        ("[studio.sites]\nadd_norm = false", "studio.sites.add_norm must be a table"),
    ],
)
def test_a_bad_file_gets_one_message_naming_it_and_the_cause(tmp_path, text, message):
    path = tmp_path / "bad.rlx.toml"
    path.write_text(text)
    with pytest.raises(StudioError, match=rf"bad\.rlx\.toml: .*{message}"):
        CompileProfile.from_toml_path(path)
