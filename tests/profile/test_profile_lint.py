import pytest

from rlx_studio.profile import PRESETS, CompileProfile
from rlx_studio.profile.lint import FindingKind, lint

REJECTED, IGNORED, REFUSED, NOTE = FindingKind

CASES = {
    "": [],
    "[backend]\n[fusion]\n[studio.classes]\nadd_norm = false": [],
    "\ufefffusion.skip = true\r\nbackend = {cpu = {unfuse_regions = true}}": [],
    "[backend.metal]\nskip_fusion = true": [(REJECTED, "backend.metal.unfuse_regions")],
    "[backend.cpu]": [(REJECTED, "backend.cpu.unfuse_regions")],
    "[backend.cpu]\nUnfuse_Regions = true": [
        (IGNORED, "backend.cpu.Unfuse_Regions"),
        (REJECTED, "backend.cpu.unfuse_regions"),
    ],
    "[fusion]\npolicy = 'Direct'": [(REJECTED, "fusion.policy")],
    "[fusion]\nskip = 'true'": [(REJECTED, "fusion.skip")],
    "fusion = {\n  skip = true,\n}": [(REJECTED, "")],
    "[Fusion]\nskip = true": [(IGNORED, "Fusion")],
    "[passes]\nconstant-folding = false": [(IGNORED, "passes.constant-folding")],
    '"fusion.skip" = true': [(IGNORED, '"fusion.skip"')],
    "[backend.wgpu]\nskip_fusion = true": [(IGNORED, "backend.wgpu")],
    "version = 2": [(IGNORED, "version")],
    "[tool.mine]\nx = 1\n[[runs]]": [(NOTE, "tool"), (NOTE, "runs")],
    "[fusion]\nskp = true": [(IGNORED, "fusion.skp")],
    "[fusoin]\nskip = true": [(IGNORED, "fusoin")],
    "[fusion]\nskip = 1": [(REJECTED, "fusion.skip"), (REFUSED, "")],
    "[fusion]\ntarget = 'vulkan'": [(REJECTED, "fusion.target"), (REFUSED, "")],
    "passes = true": [(REJECTED, "passes"), (REFUSED, "")],
    "[fusion]\nskip = true\nskip = true": [(REJECTED, ""), (REFUSED, "")],
    "[studio.classes]\nadd_nrom = false": [(REFUSED, "")],
}


@pytest.mark.parametrize(("text", "expected"), CASES.items())
def test_lint_finds_what_upstream_rejects_or_ignores(text, expected):
    assert [finding[:2] for finding in lint(text)] == expected


@pytest.mark.filterwarnings("ignore:.* is ignored")
@pytest.mark.parametrize("text", [text for text in CASES if (REFUSED, "") not in CASES[text]])
def test_whatever_opens_is_exported_in_a_form_that_upstream_accepts(text):
    profile = CompileProfile.from_toml_str(text)
    for each in (profile, profile.with_setting("fusion.skip", not profile.fusion.skip)):
        assert REJECTED not in {finding.kind for finding in lint(each.to_toml_str())}
        assert CompileProfile.from_toml_str(each.to_toml_str()) == each


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("[fusion]\nskp = true", "fusion.skip"),
        ("[fusion]\ndce = false", "passes.dce"),
        ("[backend.metal]\nunfuse_region = true", "backend.metal.unfuse_regions"),
        ("[backend.Metal]", "metal"),
    ],
)
def test_an_ignored_name_comes_with_the_one_meant(text, meant):
    assert lint(text)[0].message.endswith(f"did you mean {meant}?")


@pytest.mark.parametrize(
    ("text", "warning", "kept"),
    [
        (
            "[backend.cpu]\nunfuse_regions = false\nskip_fusion = true # why",
            "backend.cpu.skip_fusion is ignored.*did you mean backend.metal.skip_fusion",
            "skip_fusion = true # why",
        ),
        ("[Fusion]\nskp = true\n[tool]", "Fusion.skp .*did you mean fusion.skip", "skp = true"),
        ("backend = {cpu = {threads = 4}}", "backend.cpu.threads", "threads = 4"),
        ("passes.cse = 'a'\npasses.dce = true", "passes.cse", "cse = 'a'"),
        ("[backend.cpu]\nx = 1\n[tool]\n[backend.metal]", "backend.cpu.x", "x = 1"),
        ("[fusoin]\nx = 1\n[tool]\n[fusoin.y]\nz = 2", "fusoin", "z = 2"),
        ("fusoin.x = 1\nfusoin.y = 2", "fusoin", "x = 1"),
        ("skip = true", "skip .*did you mean fusion.skip", "skip = true"),
        ("[fusoin]\nskip = true", "fusoin .*did you mean fusion", "skip = true"),
        ("[storage]\nweights = 'q8_0'", "did you mean studio.storage", "weights = 'q8_0'"),
    ],
)
def test_a_key_that_upstream_ignores_is_warned_of_and_mended_by_an_export(text, warning, kept):
    with pytest.warns(UserWarning, match=warning):
        profile = CompileProfile.from_toml_str(text)
    assert profile == CompileProfile()
    assert IGNORED in {finding.kind for finding in lint(text)}
    mended = profile.to_toml_str()
    assert {finding.kind for finding in lint(mended)} <= {NOTE}
    assert any(x.startswith("#") and kept in x for x in mended.splitlines())


def test_the_presets_are_clean():
    assert not any(lint(CompileProfile.preset(name).to_toml_str()) for name in PRESETS)
