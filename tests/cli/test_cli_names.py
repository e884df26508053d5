"""One awkward name, as every name of a model, through every output."""

import csv
import json
import os
import subprocess
import sys
import tomllib
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest

from support.awkward import NAME, SHOWN, WRITERS, assert_is_text


@pytest.fixture(autouse=True)
def on_a_terminal(cli, monkeypatch):
    """As far as Studio can tell. Rich is told otherwise, so that any escape is a name's."""
    monkeypatch.setattr(type(sys.stdout), "isatty", lambda _: True)
    monkeypatch.setenv("TTY_COMPATIBLE", "0")


@pytest.fixture(params=WRITERS)
def model(request, cli):
    return WRITERS[request.param](Path())


def test_the_terminal(cli, model):
    for stage in ("hir", "mir", "fusion", "kernels", "memory"):
        status, out, err = cli("inspect", model, "--stage", stage, "--backend=numpy")
        assert status == 0 and SHOWN in out, stage
        assert_is_text(out + err)
    np.savez("in.npz", other=[1])
    for options, status in (([], 0), (["--inputs=in.npz"], 2)):
        result = cli("run", model, "-o", "out.npz", "--backend=numpy", *options)
        assert result.status == status and SHOWN in result.out + result.err
        assert_is_text(result.out + result.err)


def test_wgsl(cli, model):
    """The headings between shaders are comments, and no name is in the code at all."""
    out = cli("inspect", model, "--stage=wgsl").out
    assert_is_text(out)
    named = [line for line in out.splitlines() if "script" in line or "[2J" in line]
    assert named and all(line.startswith("// ==== ") for line in named)


@pytest.mark.parametrize("stage", ["hir", "fusion"])
def test_dot_and_svg(cli, model, stage):
    assert cli("svg", model, "-o", "a.svg", "--stage", stage, "--backend=numpy").status == 0
    root = ElementTree.parse("a.svg").getroot()
    assert any(SHOWN in text for text in root.itertext())
    assert not [x for x in root.iter() if x.tag.endswith(("}b", "}script"))]


def test_html_and_csv(cli, model):
    class Page(HTMLParser):
        def handle_starttag(self, tag, _):
            tags.append(tag)

        def handle_data(self, data):
            texts.append(data)

    tags, texts = [], []
    assert cli("report", model, "-o", "a.html", "--backend=numpy").status == 0
    Page().feed(Path("a.html").read_text())
    assert tags.count("script") == 1 and tags[-1] == "script"  # The page's own, which sorts tables.
    assert any(SHOWN in text for text in texts)
    assert_is_text("".join(texts))

    result = cli("bench", model, "--csv=a.csv", "--backend=numpy")
    assert_is_text(result.out + result.err)
    with Path("a.csv").open(newline="") as file:
        cells = [cell for row in csv.reader(file) for cell in row]
    assert any(cell.startswith(f"'{SHOWN}") for cell in cells)
    assert not any(cell.startswith("=") for cell in cells)


def test_what_goes_to_a_pipe_or_a_table(cli, model, monkeypatch):
    monkeypatch.setattr(type(sys.stdout), "isatty", lambda _: False)
    assert_is_text(cli("run", model, "-o", "out.npz", "--backend=numpy").out)
    assert cli("verify", model, "--csv=a.csv", "--backend=numpy").status == 0
    assert_is_text(Path("a.csv").read_text())


def test_a_site_keeps_its_name_through_toml(cli, model):
    def decisions(*options):
        return cli("inspect", model, "--json", "--backend=numpy", *options).json["decisions"]

    fired = next(x for x in decisions() if x["status"] == "fired" and SHOWN in x["site"])
    switch = f"{fired['class']}@{fired['site']}"
    assert cli("profile", "export", "default", "--off", switch, "-o", "a.toml").status == 0
    sites = tomllib.loads(Path("a.toml").read_text())["studio"]["sites"]
    assert sites == {fired["class"]: {fired["site"]: False}}
    after = {(x["class"], x["site"]): x["status"] for x in decisions("--profile=a.toml")}
    assert after[fired["class"], fired["site"]] == "off"


def test_names_in_a_profile(cli):
    key = json.dumps(NAME)
    Path("a.toml").write_text(
        f"{key} = 1\n[studio.sites.add_norm]\n{key} = false\n[studio.schedules.{key}]\n{key} = 1\n"
        f"[studio.evidence]\nmodel = {key}\nbackend = {key}\nadapter = {key}\nsteps = {{}}"
    )
    for command in (["show"], ["lint"], ["export"], ["export", "-o", "b.toml"]):
        _, out, err = cli("profile", *command, "a.toml")
        assert out
        assert_is_text(out + err)


def test_a_name_of_any_length_and_depth_is_drawn(cli):
    path = WRITERS["onnx"](Path())
    model = onnx.load(path)
    model.graph.node[0].name = "/a" * 5000 + "/MatMul"
    model.graph.node[1].name = "/layer" + "9" * 50_000 + "/b/Exp"
    onnx.save(model, path)
    nodes = cli("inspect", path, "--stage=hir", "--json", "--backend=numpy").json["nodes"]
    assert max(len(node["scope"]) for node in nodes) == 200
    assert cli("svg", path, "-o", "a.svg", "--backend=numpy").status == 0


def test_a_pipe_gets_utf_8_whatever_the_code_page():
    command = [sys.executable, "-m", "rlx_studio", "profile", "export", "a.toml"]
    Path("a.toml").write_text("# ✓\n", "utf-8")
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run(command, env=environment, capture_output=True, check=True)
    assert done.stdout.decode().startswith("# ✓")
