"""Files as people have them: an untidy one gives the same result, and a broken one a message."""

import io
import json
import shutil
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest

from rlx_studio.models.files.json_text import parse_json
from support.graphs import assert_close
from support.oracle import CASES

FOLDER = Path("mes modèles [v2]")
PROFILE = CASES.parents[1] / "promises" / "released" / "format_1.rlx.toml"
INDEX, SHARD = "model.safetensors.index.json", "model-00002-of-00004.safetensors"
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n"


@pytest.fixture
def copy(cli):
    return lambda case: shutil.copytree(CASES / case, FOLDER)


@pytest.fixture
def run(cli):
    def run(model, *options):
        return cli("run", model, "--backend", "numpy", "-o", "out.npz", *options)

    return run


@pytest.fixture
def assert_gives(run):
    """That a model gives what `transformers` or ONNX Runtime gave for a case."""

    def assert_gives(model, case):
        status, _, err = run(model, "--inputs", CASES / case / "inputs.npz")
        assert status == 0, err
        with np.load("out.npz") as got, np.load(CASES / case / "expected.npz") as expected:
            for name in expected:
                assert_close(got[name], expected[name])

    return assert_gives


def assert_refused(result, *words):
    assert (result.status, result.out) == (2, ""), result.err
    assert result.err.startswith("rlx-studio: ") and result.err.count("\n") == 1
    assert all(str(word) in result.err for word in words), result.err
    assert not Path("out.npz").exists()


ENCODINGS = {
    "a BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "upper case": lambda text: (
        text.upper()
        .replace("TRUE", "true")
        .replace("FALSE", "false")
        .replace("NULL", "null")
        .encode()
    ),
}
COMMENTED = {
    "comments": lambda text: ("// mine\n" + text.replace(",\n", ', /* "a\n */ # b\n')).encode(),
    "trailing commas": lambda text: (text.rstrip()[:-1] + ",}").encode(),
}


@pytest.mark.parametrize(
    ("case", "how"),
    [*(("llama_options", how) for how in ENCODINGS | COMMENTED), ("vit", "upper case")],
)
def test_an_untidy_config(copy, assert_gives, case, how):
    config = copy(case) / "config.json"
    config.write_bytes((ENCODINGS | COMMENTED)[how](config.read_text()))
    assert_gives(FOLDER, case)


@pytest.mark.parametrize("how", ["a BOM", "UTF-16", "CRLF"])
def test_an_untidy_profile(cli, how):
    FOLDER.mkdir()
    (FOLDER / "à moi.toml").write_bytes(ENCODINGS[how](PROFILE.read_text()))
    assert cli("profile", "export", FOLDER / "à moi.toml").out == PROFILE.read_text()


def test_what_only_looks_like_a_comment_or_a_repeat_is_kept(copy, assert_gives):
    config = copy("llama") / "config.json"
    extra = '// mine\n{"notes": "http://x/*,] \\" #", "label2id": {"Cardigan": 0, "cardigan": 1},'
    config.write_text(extra + config.read_text().lstrip()[1:])
    assert_gives(FOLDER, "llama")


def test_a_comment_changes_no_value():
    text = json.dumps({"label": "\N{GRINNING FACE} #1", "eps": 1e-5, "top": float("inf")})
    assert parse_json(f"# mine\n{text}", "a.json") == json.loads(text)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'"a": ,', "not valid JSON: Unexpected ','"),
        (b'"notes": "caf\xe9",', "not UTF-8"),
        (b'"vocab_size": 8,', "vocab_size is given twice"),
        (b'"Vocab_Size": 8,', "says otherwise"),
        (b'"Hidden_Act": "mish",', 'hidden_act is "mish"'),
        (b'"rope_scaling": {"factor": "4", "type": "linear"},', "rope_scaling.factor is"),
    ],
)
def test_a_fault_in_a_config_has_its_line(cli, line, cause):
    sizes = b'"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}'
    lines = [
        b'{"model_type": "llama", "vocab_size": 9,',
        b'"_x": {"hidden_act": "a"}, "num_hidden_layers": 1,',
        line,
        sizes,
    ]
    Path("config.json").write_bytes(b"\r\n".join(lines))
    place = "(line 1" if b"Vocab" in line else "(line 3"
    assert_refused(cli("inspect", "config.json", "--backend=numpy"), "config.json", cause, place)


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("[passes]\ndce = true\n[fusion]\n# skip = true\n Skip = 1", 5),
        ("\nfusion = {skip = 1}", 2),
        ("[studio]\nformat = 1\nclasses.add_nrom = false", 3),
        ("[studio.classes]\ngemm_bias = true\nMatMulBias = false", 3),
        ('[studio.phases.decode.sites.add_norm]\n"a.b" = true\n"a.c" = 1', 3),
        ("[studio.sampling]\nseed = 1\ntop_k = -1", 3),
        ("[studio.schedules.row_1x8]\nthreads = 8\nlanes = 1.5", 3),
        ("\n[studio.evidence]\nbackend = 'a'", 2),
    ],
)
def test_a_fault_in_a_profile_has_its_line(cli, text, line):
    Path("a.toml").write_text(text)
    assert_refused(cli("profile", "show", "a.toml"), "a.toml", f"(line {line})")


DAMAGES = {
    "empty": (lambda data: b"", ""),
    "cut in half": (lambda data: data[: len(data) // 2], ""),
    "all zeros": (lambda data: bytes(len(data)), ""),
    "a pointer": (lambda data: POINTER, "Git LFS pointer"),
    "a web page": (lambda data: b"<!DOCTYPE html><title>404</title>", "web page"),
}


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize(
    ("case", "name"),
    [
        ("llama", "config.json"),
        ("llama", "model.safetensors"),
        ("llama", "inputs.npz"),
        ("llama_bf16_sharded", INDEX),
        ("llama_bf16_sharded", SHARD),
        ("llama_gguf_f16", "model.gguf"),
        ("onnx_mlp", "model.onnx"),
    ],
)
def test_a_damaged_file_is_named(copy, run, case, name, damage):
    file, (change, cause) = copy(case) / name, DAMAGES[damage]
    file.write_bytes(change(file.read_bytes()))
    model = file if file.suffix in (".gguf", ".onnx") else FOLDER
    assert_refused(run(model, "--inputs", FOLDER / "inputs.npz"), file, cause)


def test_a_tokenizer_that_is_a_pointer(cli, copy):
    (copy("llama") / "tokenizer.json").write_bytes(POINTER)
    result = cli("generate", FOLDER, "--prompt", "a", "--backend=numpy")
    assert_refused(result, "tokenizer.json is a Git LFS pointer")


def test_a_prompt_in_another_encoding(cli, llama):
    assert_refused(cli("generate", llama, "--prompt", "caf\udce9", "--backend=numpy"), "not UTF-8")


def test_a_missing_shard(copy, run):
    (copy("llama_bf16_sharded") / SHARD).unlink()
    assert_refused(run(FOLDER), f"lacks {SHARD}")


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"input_ids": [[1, 77]]}, "holds 77, but must hold ids from 0 to 76"),
        ({"input_ids": [[-1]]}, "holds -1"),
        ({"input_ids": [[2**32 + 1]]}, "holds 4294967297"),
        ({"input_ids": [[1.5]]}, "holds 1.5"),
        ({"input_ids": [[np.nan]]}, "holds nan"),
        ({"input_ids": [1, 2]}, "has shape [2], not [batch, tokens]"),
        ({"input_ids": [[]]}, "has shape [1, 0]"),
        ({"input_ids": [[1, 2]], "attention_mask": [[1]]}, "'attention_mask' has shape [1, 1]"),
        ({"input_ids": [["a"]]}, "not an array of numbers"),
        ({}, "'input_ids' is missing"),
    ],
)
def test_inputs_that_do_not_fit(run, llama, arrays, cause):
    np.savez("in.npz", **arrays)
    assert_refused(run(llama, "--inputs", "in.npz"), cause)


@pytest.mark.parametrize("token", [77, -1, 10**30])
def test_a_token_out_of_range(cli, llama, token):
    result = cli("generate", llama, f"--tokens=1,{token}", "--backend=numpy")
    assert_refused(result, "ids from 0 to 76")


def test_one_array_in_place_of_an_archive(run, llama):
    np.save("in.npy", [[1]])
    assert_refused(run(llama, "--inputs", "in.npy"), "in.npy", "numpy.savez")


@pytest.fixture
def online(hub, cli, monkeypatch):
    monkeypatch.delenv("HF_HUB_OFFLINE")
    return hub


@pytest.mark.parametrize("is_mirror", [False, True])
def test_shards_from_the_hub(online, assert_gives, is_mirror):
    online.is_mirror = is_mirror
    assert_gives("owner/llama_bf16_sharded", "llama_bf16_sharded")


def test_a_model_that_is_gated_or_absent(online, run):
    online.gated = {"llama"}
    assert_refused(run("owner/llama"), "owner/llama", "gated", "hf auth login")
    assert_refused(run("owner/other"), "owner/other", "no model of that name")


def test_with_no_network_the_cache_serves_and_nothing_is_retried(online, cli, run):
    generate = ("generate", "owner/llama", "--tokens=1,2", "--max-new=2", "--backend=numpy")
    before = cli(*generate)
    assert cli("inspect", "owner/qwen2", "--stage=hir", "--backend=numpy").status == 0
    online.reachable = False
    online.requests.clear()
    assert cli(*generate) == before and before.status == 0
    assert len(online.requests) == 1
    assert_refused(run("owner/qwen2"), "model.safetensors is not cached", "cannot be reached")
    assert_refused(run("owner/qwen3"), "config.json is not cached", "cannot be reached")


def test_a_file_that_a_model_runs_without_is_not_missed_in_silence(online, cli, run):
    assert run("owner/llama", "--seq=2").status == 0
    online.reachable = False
    with warnings.catch_warnings(action="default"):
        result = cli("generate", "owner/llama", "--prompt=a", "--backend=numpy")
    assert result.status == 2 and "tokenizer.json is not cached" in result.err


def with_external_data(folder):
    model = onnx.load(folder / "model.onnx")
    onnx.save(
        model, folder / "model.onnx", save_as_external_data=True, location="data", size_threshold=0
    )
    return folder / "model.onnx"


@pytest.mark.parametrize("how", ["parent", "absolute", "link", "linked folder"])
@pytest.mark.parametrize("case", ["onnx_mlp", "llama_bf16_sharded"])
def test_a_file_names_nothing_outside_its_folder(copy, run, case, how):
    copy(case)
    model, name = (with_external_data(FOLDER), "data") if "onnx" in case else (FOLDER, SHARD)
    outside = (FOLDER / name).rename(name).absolute()
    (FOLDER / name).symlink_to(outside)
    (FOLDER / "up").symlink_to("..")
    spellings = {"parent": f"../{name}", "absolute": str(outside), "linked folder": f"up/{name}"}
    spelling = spellings.get(how, name)
    if "onnx" in case:
        proto = onnx.load(model, load_external_data=False)
        for tensor in proto.graph.initializer:
            tensor.external_data[0].value = spelling
        model.write_bytes(proto.SerializeToString())
    else:
        text = (FOLDER / INDEX).read_text()
        (FOLDER / INDEX).write_text(text.replace(json.dumps(SHARD), json.dumps(spelling)))
    assert_refused(run(model), "outside its folder")


def test_an_attribute_reads_no_file(run):
    model = onnx.parser.parse_model(
        """<ir_version: 9, opset_import: ["" : 18]> g (float[1] x) => (float y) {
        s = Shape(x) c = ConstantOfShape<value = float[1] {0}>(s) y = Add(x, c) }"""
    )
    value = model.graph.node[1].attribute[0].t
    value.data_location = value.EXTERNAL
    value.external_data.add(key="location", value="private")
    Path("private").write_bytes(np.float32(7).tobytes())
    FOLDER.mkdir()
    (FOLDER / "a.onnx").write_bytes(model.SerializeToString())
    assert_refused(run(FOLDER / "a.onnx"), "an attribute in external data")


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("case", ["onnx_mlp", "llama_bf16_sharded"])
def test_a_snapshot_of_the_hubs_cache_is_all_links(copy, assert_gives, case, shared):
    """Newer caches link a model's large blobs on, into a store that all models share."""
    copy(case)
    name = with_external_data(FOLDER).name if "onnx" in case else ""
    snapshot = Path("hub/models--owner--name/snapshots/0123abcd")
    snapshot.mkdir(parents=True)
    (blobs := snapshot.parents[1] / "blobs").mkdir()
    for number, file in enumerate(sorted(FOLDER.iterdir())):
        (snapshot / file.name).symlink_to(f"../../blobs/{number}")
        blob = file.rename(blobs / str(number))
        if shared:
            Path(f"hub/blobs/{number}").mkdir(parents=True)
            blob.rename(f"hub/blobs/{number}/x")
            blob.symlink_to(f"../../blobs/{number}/x")
    assert_gives(snapshot / name, case)


def test_weights_that_the_user_has_linked_into_a_folder(copy, assert_gives):
    weights = copy("llama") / "model.safetensors"
    weights.symlink_to(weights.rename("elsewhere").absolute())
    assert_gives(FOLDER, "llama")


class Payload:
    def __reduce__(self):
        return Path.touch, (Path("ran").absolute(),)


def test_no_code_in_a_models_folder_runs(cli, copy, run, assert_gives):
    config = copy("llama") / "config.json"
    own_code = {"auto_map": {"AutoModelForCausalLM": "modeling.Net"}}
    config.write_text(json.dumps(json.loads(config.read_text()) | own_code))
    for name in ("modeling.py", "__init__.py", "flow.py"):
        (FOLDER / name).write_text("open('ran', 'w').close()")
    pickled = io.BytesIO()
    np.savez(pickled, input_ids=np.array([Payload()]))
    for name in ("pytorch_model.bin", "in.npz"):
        (FOLDER / name).write_bytes(pickled.getvalue())
    assert_refused(run(FOLDER, "--inputs", FOLDER / "in.npz"), "in.npz")
    assert_refused(run(FOLDER / "pytorch_model.bin"), "name a model's folder")
    assert_gives(FOLDER, "llama")
    assert not Path("ran").exists()
    assert run(FOLDER / "flow.py").status == 2 and Path("ran").exists()
