"""`runtime.js` and the page in headless Chromium, against transformers and ONNX Runtime."""

import json
import shutil

import numpy as np
import pytest

from rlx_studio import Session
from rlx_studio.cli import main
from rlx_studio.ir.target import Target
from rlx_studio.profile.targets import NamedTarget, find_target
from support.bundles import (
    MODELS,
    QUICK,
    RUNNERS,
    STORED,
    bundle_of,
    bundle_of_a_square,
    bundle_with_f16_operands,
    chromium,
    inputs_and_outputs,
    is_decoder,
    on_each_target,
    prompt_of,
    serving,
    stored_logits,
    zero_half_of,
)
from support.graphs import assert_close
from support.oracle import Case

pytestmark = pytest.mark.browser

LOAD = """async (url) => {
    const { load } = await import(`${url}/runtime.js`);
    window.model = await load(url);
}"""
RUN = """async (inputs) => Object.fromEntries(
    Object.entries(await model.run(inputs)).map(([name, x]) => [name, Array.from(x)]))"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def page(browser, tmp_path):
    """It is on the folder's listing, and fails the test if it asks any other host."""
    with serving(tmp_path) as url, browser.new_context() as context:
        asked, opened = [], context.new_page()
        opened.set_default_timeout(120_000)
        opened.on("request", lambda request: asked.append(request.url))
        opened.goto(url)
        yield opened
    assert [x for x in asked if not x.removeprefix("blob:").startswith(url)] == []


def fails(page, script, cause):
    message = page.evaluate(
        f"async () => {{ try {{ {script} }} catch (x) {{ return x.message }} }}"
    )
    assert cause in message


def check_against_the_oracle(page, name):
    case = Case(name)
    page.evaluate(LOAD, "/bundle")
    inputs, expected = inputs_and_outputs(case)
    if is_decoder(case):
        tokens = page.evaluate("x => model.generate(x, 8)", prompt_of(case))
        assert tokens == case.facts["greedy_tokens"]
    outputs = page.evaluate(RUN, {key: x.ravel().tolist() for key, x in inputs.items()})
    assert outputs.keys() == expected.keys()
    for key, values in expected.items():
        assert_close(np.reshape(outputs[key], values.shape), values)


@on_each_target(MODELS)
def test_a_bundle_gives_the_oracle_s_values(page, tmp_path, name, target):
    bundle_of(name, tmp_path / "bundle", target=target)
    check_against_the_oracle(page, name)


@pytest.mark.parametrize("dialect", ["standard", "wgpu"])
def test_subgroups_run_from_either_dialect(page, tmp_path, dialect):
    on = NamedTarget("gpu", Target(subgroups=True, dialect=dialect))
    folder = bundle_of("onnx_mlp", tmp_path / "bundle", target=on)
    assert json.loads((folder / "manifest.json").read_text())["requires"]["features"] == [
        "subgroups"
    ]
    check_against_the_oracle(page, "onnx_mlp")


def test_a_bundle_of_the_first_format_still_runs(page, tmp_path):
    shutil.copy(RUNNERS / "runtime.js", shutil.copytree(STORED, tmp_path / "bundle"))
    page.evaluate(LOAD, "/bundle")
    tokens = [*range(8)] * 8 + [3, 1, 4]
    assert page.evaluate(RUN, {"input_ids": tokens}) == {"logits": list(stored_logits(tokens))}


def test_overflows_and_fixed_inputs_are_checked(page, tmp_path):
    bundle_with_f16_operands(tmp_path / "f16")
    page.evaluate(LOAD, "/f16")
    assert any(page.evaluate(RUN, {"x": [6e4] * 128})["y"])
    fails(page, "await model.run({x: new Float32Array(128).fill(7e4)})", "beyond f16's range")
    bundle_of_a_square(tmp_path / "square")
    page.evaluate(LOAD, "/square")
    assert page.evaluate(RUN, {"x": [3, -4, 5], "rows": [1], "idle": [7]}) == {"y": [9, 16, 25]}
    fails(page, "await model.run({x: [3, -4, 5], rows: [2]})", "for input 'rows' to be [1]")
    fails(page, "await model.run({x: BigInt64Array.of(3n, 70000n, 5n)})", "integer there reaches 2")


def test_faults_are_named(page, tmp_path):
    good = bundle_of("llama", tmp_path / "bundle", target=QUICK)
    manifest = json.loads((good / "manifest.json").read_text())
    changes = {
        "has format 2, and this runner reads 1": {"bundle_format": 2},
        "lacks the feature warp-drive": {"requires": {"features": ["warp-drive"], "limits": {}}},
        "lacks a maxBufferSize of": {
            "requires": {"features": [], "limits": {"maxBufferSize": 2**50}}
        },
        "cannot read gone: the server answered 404": {"shards": [{"file": "gone", "bytes": 1}]},
        "bytes, not 9999999": {"shards": [manifest["shards"][0] | {"bytes": 9999999}]},
    }
    for number, (cause, change) in enumerate(changes.items()):
        copy = shutil.copytree(good, tmp_path / str(number))
        (copy / "manifest.json").write_text(json.dumps(manifest | change))
        fails(page, f"await ({LOAD})('/{number}')", cause)
    page.evaluate(LOAD, "/bundle")
    fails(page, "await model.run({ids: [1]})", "must be [input_ids], not [ids]")
    fails(page, "await model.run({input_ids: [77]})", "ids from 0 to 76")
    fails(page, "await model.generate(Array(78).fill(1), 4)", "past the bundle's context of 80")
    fails(page, "await model.programs.prefill.step({input_ids: [1]})", "its shape [1,7] takes 7")
    both = page.evaluate(
        "x => Promise.all([model.generate(x, 8), model.generate(x, 8)])", prompt_of(Case("llama"))
    )
    assert both == [Case("llama").facts["greedy_tokens"]] * 2
    fails(page, "model.device.destroy(); await model.generate([1], 2)", "the device was lost")


def test_the_page_measures_a_device_for_studio(page, tmp_path):
    name = "<img src=x onerror=alert(1)>"
    model = shutil.copytree(Case("llama").path, tmp_path / name)
    with Session(model, backend="numpy", isolate=False) as session:
        session.bundle(tmp_path / "bundle", target=QUICK, context=40, chunk=4).result()
    page.goto(f"{page.url}bundle/")
    page.wait_for_selector("#progress", state="hidden")
    assert (page.inner_text("h1"), page.query_selector("img")) == (name, None)
    assert "✓ matches" in page.inner_text("#cards")
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as(saved := tmp_path / "measured.json")

    device, decode = find_target(saved), json.loads(saved.read_text())["programs"]["decode"]
    assert "swiftshader" in device.name and device.target.software
    with Session(model, backend="numpy", isolate=False) as session:
        session.use_measured(saved)
        assert list(session.measure().launch_ms) == decode["launch_ms"]
    assert min(decode["launch_ms"]) > 0
    report = ["report", model, "--backend=numpy", "--measured", saved, "-o", tmp_path / "r.html"]
    assert main(list(map(str, report))) == 0
    assert device.name in (tmp_path / "r.html").read_text()


def test_the_page_shows_a_wrong_result(page, tmp_path):
    shard = bundle_of("onnx_mlp", tmp_path / "bundle", target=QUICK) / "weights/00000.safetensors"
    zero_half_of(shard)
    page.goto(f"{page.url}bundle/")
    assert page.inner_text("#cards b") == "✗ wrong"
