"""The manual stays true."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import rlx_studio

ROOT = Path(__file__).parent.parent


def test_the_catalogue_of_classes_is_the_registry_s():
    script = runpy.run_path(str(ROOT / "scripts" / "class_catalogue.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["catalogue"]()


@pytest.mark.parametrize("page", ["README.md", "docs/python-api.md"])
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)
    assert examples
    exec("\n".join(examples), {})


def test_the_manual_names_everything_public():
    manual = (ROOT / "docs" / "python-api.md").read_text("utf-8")
    methods = (name for name in vars(rlx_studio.Session) if not name.startswith("_"))
    assert [x for x in (*rlx_studio.__all__, *methods) if not re.search(rf"`{x}\b", manual)] == []


def test_every_link_in_the_manual_leads_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for link in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / link).exists(), f"{page.name} links to {link}"


def test_the_tui_starts_without_the_libraries_of_file_formats():
    probe = "import sys, rlx_studio.tui.main; print({'onnx', 'gguf', 'torch'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", probe], text=True).strip() == "set()"
