import pytest

from rlx_studio import CompileProfile, StudioError
from rlx_studio.profile.sidecar import family_preset, sidecar_of

NO_DCE = CompileProfile().with_setting("passes.dce", False)


@pytest.mark.parametrize(
    ("family", "mode", "preset"),
    [
        ("gemma", "Decode", "gemma_decode"),
        ("qwen35", "prefill", "qwen35_prefill"),
        ("mistral", "decode", "llama32_decode"),
        ("qwen3", "encoder", "encoder"),
    ],
)
def test_without_a_sidecar_a_family_gets_its_preset(tmp_path, family, mode, preset):
    assert family_preset(family, mode) == preset
    found = CompileProfile.near_weights(tmp_path / "model.gguf", family, mode)
    assert found == CompileProfile.default_for(family, mode) == CompileProfile.preset(preset)


def test_a_sidecar_replaces_the_preset_outright(tmp_path):
    (tmp_path / "qwen3.rlx.toml").write_text("passes.dce = false")
    for weights in (tmp_path / "any.gguf", tmp_path / "folder"):
        assert CompileProfile.near_weights(weights, "qwen3", "decode") == NO_DCE
    assert CompileProfile.near_weights(tmp_path / "any.gguf", "gemma", "prefill") != NO_DCE


def test_a_broken_sidecar_or_mode_is_an_error(tmp_path):
    (tmp_path / "gemma.rlx.toml").write_text("[fusion")
    with pytest.raises(StudioError, match=r"gemma\.rlx\.toml: broken TOML"):
        CompileProfile.near_weights(tmp_path / "model.gguf", "gemma", "decode")
    with pytest.raises(StudioError, match="did you mean 'decode'"):
        CompileProfile.default_for("gemma", "decoding")


def test_a_models_sidecar_is_in_its_folder_or_beside_its_file(tmp_path):
    for name in ("llama32.rlx.toml", "sam.rlx.toml", "model.gguf"):
        (tmp_path / name).touch()
    assert sidecar_of(tmp_path, "llama32_decode") == tmp_path / "llama32.rlx.toml"
    assert sidecar_of(tmp_path / "model.gguf", "sam2") == tmp_path / "sam.rlx.toml"
    assert sidecar_of(tmp_path, "qwen3_decode") is None
    assert sidecar_of(tmp_path / "tiny-llama", "llama32_decode") is None
