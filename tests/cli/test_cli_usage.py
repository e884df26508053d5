import shlex
import subprocess
import sys

import numpy as np
import pytest

from rlx_studio import CompileProfile


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "rlx_studio", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "inspect" in result.stdout
    assert "typer" in imported
    assert not imported & {"numpy", "rich", "textual", "wgpu", "networkx", "huggingface_hub"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("inspct LLAMA", "unknown command or model 'inspct'; did you mean 'inspect'"),
        ("doctr", "did you mean 'doctor'"),
        ("inspect", "Missing argument 'MODEL'"),
        ("inspect ./absent", "absent"),
        ("./absent", "absent"),
        ("LLAMA", "needs a terminal"),
        ("inspect LLAMA --stage lir", "'lir' is not one of"),
        ("inspect minilm-l6 --stage plan", "has no plan"),
        ("inspect LLAMA --batch 0", "--batch"),
        ("inspect LLAMA --off AddNrom --json", "did you mean 'AddNorm'"),
        ("inspect LLAMA --on Mla:decoding", "did you mean 'decode'"),
        ("inspect LLAMA --on GemmBias --off MatMulBias", "both --on and --off"),
        ("inspect LLAMA --set fusion.skip", "KEY=VALUE"),
        ("inspect LLAMA --profile broken.toml", "broken.toml: broken TOML"),
        ("inspect LLAMA --profile lama32_decode", "did you mean 'llama32_decode'"),
        ("run LLAMA --backend nmpy -o out.npz", "did you mean 'numpy'"),
        ("run LLAMA --inputs absent.npz -o out.npz", "cannot read absent.npz"),
        ("run LLAMA --inputs broken.toml -o out.npz", "not an intact .npz"),
        ("run LLAMA --inputs pickled.npz -o out.npz", "cannot read pickled.npz"),
        ("run LLAMA --inputs misnamed.npz -o out.npz --backend numpy", "input_ids"),
        ("run LLAMA --phase decode -o out.npz", "takes no --phase decode"),
        ("run LLAMA --past 4 -o out.npz", "takes no --past"),
        ("classes --off AddNorm", "apply to a model"),
        ("profile lint absent.toml", "cannot read absent.toml"),
        ("generate LLAMA --tokens 1 --chat", "--chat takes a --prompt"),
        ("generate LLAMA", "one of --prompt TEXT and --tokens"),
        ("generate LLAMA --tokens 1,two", "'1,two'"),
        ("generate LLAMA --prompt hello --backend numpy", "tokenizer"),
        ("profile export encoder -o absent/out.rlx.toml", "cannot write absent/out.rlx.toml"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(cli, llama, tmp_path, line, message):
    (tmp_path / "broken.toml").write_text("[fusion")
    np.savez("pickled.npz", input_ids=np.array([{}]))
    np.savez("misnamed.npz", ids=np.array([[1, 2]]))
    before = set(tmp_path.iterdir())
    status, out, err = cli(*(llama if word == "LLAMA" else word for word in shlex.split(line)))
    assert (status, out) == (2, "")
    assert message in err
    assert len(err.splitlines()) == 1
    assert set(tmp_path.iterdir()) == before


@pytest.mark.parametrize("names_a_model", [False, True])
def test_a_line_without_a_command_opens_the_tui(cli, llama, monkeypatch, names_a_model):
    opened = []
    monkeypatch.setattr("rlx_studio.tui.run_tui", lambda session, _: opened.append(session))
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    model = [llama] if names_a_model else []
    assert cli(*model, "--profile", "encoder", "--off", "AddNorm").status == 0
    [session] = opened
    assert (session.model.name == "llama") is names_a_model
    assert session.profile == CompileProfile.encoder().with_class("add_norm", False)
