"""docs/profiles.md says what the code does."""

import re
import shlex
from pathlib import Path

import pytest

from rlx_studio.profile.fields import FIELDS, OWN_FIELDS
from rlx_studio.profile.lint import lint

PAGE = (Path(__file__).parents[2] / "docs/profiles.md").read_text()


def examples(language):
    found = re.findall(rf"```{language}\n(.*?)```", PAGE, re.S)
    assert found
    return found


@pytest.mark.parametrize("code", examples("python"), ids=lambda code: code.split()[-1])
def test_the_python_examples_run(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(code, {})


def test_the_commands_succeed(cli):
    for line in "".join(examples("console")).splitlines():
        assert cli(*shlex.split(line.removeprefix("$ rlx-studio "))).status == 0


def test_the_files_are_clean():
    assert all(x.kind == "note" for text in examples("toml") for x in lint(text))


def test_each_key_is_described_as_profile_show_describes_it():
    assert all(f"| {field.effect} | {field.upstream} |" in PAGE for field in FIELDS)
    assert all(f"| {field.effect} |" in PAGE for field in OWN_FIELDS)
