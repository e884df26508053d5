import pytest


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("t", ["tui", "tune", "tiny-llama", "tiny.onnx"]),
        ("profile l", ["lint"]),
        ("inspect qwen3-0", ["qwen3-0.6b"]),
        ("inspect ./t", []),
        ("tiny-llama --off MergedQ", ["MergedQkv"]),
        ("ablate tiny-llama --class merged_q", ["merged_qkv"]),
        ("--profile gemma_", ["gemma_prefill", "gemma_decode"]),
        ("diff tiny-llama default enc", ["encoder"]),
        ("bench x --set fusion.sk", ["fusion.skip=false", "fusion.skip=true"]),
        ("bench x --backend n", ["numpy"]),
    ],
)
def test_tab_completes(cli, monkeypatch, capfd, tmp_path, typed, offered):
    (tmp_path / "tiny.onnx").touch()
    monkeypatch.setenv("_RLX_STUDIO_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", f"rlx-studio {typed}")
    monkeypatch.setenv("COMP_CWORD", str(len(typed.split())))
    with pytest.raises(SystemExit):
        cli()
    assert capfd.readouterr().out.split() == offered
