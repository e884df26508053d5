"""A model's file that changes on disk is named, or after `reload()` is used."""

import json
import os
import shutil

import gguf
import numpy as np
import onnx
import pytest
from safetensors.numpy import load_file, save_file

from rlx_studio import Session
from rlx_studio.errors import StudioError
from rlx_studio.ir.leaves import Param
from rlx_studio.models.open import open_model
from support.graphs import assert_close
from support.oracle import CASES


def halve(tensors):
    return {name: x / 2 for name, x in tensors.items()}


def whole(folder):
    shutil.copytree(CASES / "llama", folder)
    file = folder / "model.safetensors"
    save_file(halve(load_file(file)), file, {"format": "pt"})
    return folder, file, (CASES / "llama" / file.name).read_bytes(), "llama"


def shard_in_a_subfolder(folder):
    _, file, _, case = whole(folder)
    right = load_file(CASES / case / file.name)
    file.unlink()
    (folder / "parts").mkdir()
    names = {name: f"parts/{index % 2}.safetensors" for index, name in enumerate(right)}
    for shard in sorted(set(names.values())):
        save_file(part := {k: x for k, x in right.items() if names[k] == shard}, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": names}))
    content = (folder / shard).read_bytes()
    save_file(halve(part), folder / shard)
    return folder, folder / shard, content, case


def gguf_file(folder):
    file = shutil.copytree(CASES / "llama_gguf_f16", folder) / "model.gguf"
    content = file.read_bytes()
    for tensor in gguf.GGUFReader(file, "r+").tensors:
        tensor.data[...] /= 2
    return file, file, content, "llama_gguf_f16"


def onnx_file(folder, external=False):
    folder.mkdir()
    file, saved = folder / "model.onnx", []
    changing = folder / "data" if external else file
    for scale in (1, 0.5):
        model = onnx.load(CASES / "onnx_mlp" / "model.onnx")
        for tensor in model.graph.initializer:
            values = onnx.numpy_helper.to_array(tensor)
            if values.ndim == 2:
                tensor.raw_data = (values * scale).tobytes()
        changing.unlink(missing_ok=True)
        onnx.save(model, file, save_as_external_data=external, location="data", size_threshold=64)
        saved.append(changing.read_bytes())
    return file, changing, saved[0], "onnx_mlp"


def external_data(folder):
    return onnx_file(folder, external=True)


def replaced(file, content):
    (new := file.with_name("new")).write_bytes(content)
    new.replace(file)


def rewritten_with_its_old_date(file, content):
    before = file.stat()
    file.write_bytes(content)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


# Each gives the model, a file of it with wrong weights, that file's right bytes, and its case.
KINDS = whole, shard_in_a_subfolder, gguf_file, onnx_file, external_data
SAVES = [replaced] if os.name == "nt" else [replaced, rewritten_with_its_old_date]


@pytest.mark.parametrize("save", SAVES)
@pytest.mark.parametrize("kind", KINDS)
def test_a_changed_file_is_named_until_it_is_reloaded(tmp_path, kind, save):
    model, file, content, case = kind(tmp_path / "model")
    inputs, expected = (dict(np.load(CASES / case / x)) for x in ("inputs.npz", "expected.npz"))
    with Session(model, backend="numpy", isolate=False) as session:
        old = session.run(inputs)
        save(file, content)
        with pytest.raises(StudioError, match=f"{file.name} has changed on disk"):
            session.run(inputs)
        session.reload()
        new = session.run(inputs)
    for name, values in expected.items():
        assert not np.allclose(old[name], values, atol=1e-2)
        assert_close(new[name], values, 1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_a_weight_is_never_read_from_a_later_version_of_its_file(tmp_path, kind):
    source, file, _, _ = kind(tmp_path / "model")
    model = open_model(source)
    nodes = model.graph(model.workload()).nodes
    weights = [node.op.weight for node in nodes if isinstance(node.op, Param)]
    loaded = [weight.load() for weight in weights]
    copies = [values.copy() for values in loaded]
    np.testing.assert_array_equal(weights[0].rows(1, 2).load(), copies[0][1:3])
    file.write_bytes(b"")
    assert all(map(np.array_equal, loaded, copies))
    with pytest.raises(StudioError, match=f"{file.name} has changed on disk"):
        for weight in weights:
            weight.load()


def test_a_changed_config_is_named(tmp_path):
    config = shutil.copytree(CASES / "llama", tmp_path / "model") / "config.json"
    for source in (config, config.parent):
        with Session(source, backend="numpy", isolate=False) as session:
            config.write_text(config.read_text() + "\n")
            with pytest.raises(StudioError, match=r"config\.json has changed on disk"):
                session.run()


def test_a_changed_graph_file_is_named_until_it_is_reloaded(tmp_path):
    def save(op):
        shape = {"dims": [{"Static": 1}, {"Static": 2}], "dtype": "F32"}
        ops = ({"Input": {"name": "x"}}, []), ({"Activation": op}, [0])
        nodes = [{"id": i, "op": x, "inputs": y, "shape": shape} for i, (x, y) in enumerate(ops)]
        file.write_text(json.dumps({"name": "g", "nodes": nodes, "outputs": [1]}))

    file, inputs = tmp_path / "graph.json", {"x": np.array([[-1, 2]], np.float32)}
    save("Relu")
    with Session(file, backend="numpy", isolate=False) as session:
        save("Neg")
        with pytest.raises(StudioError, match=r"graph\.json has changed on disk"):
            session.run(inputs)
        session.reload()
        assert [x.tolist() for x in session.run(inputs).values()] == [[[1, -2]]]


def test_many_experts_in_many_shards_need_few_open_files(tmp_path):
    resource = pytest.importorskip("resource")
    config = json.loads((CASES / "qwen3_moe" / "config.json").read_text())
    tensors = load_file(CASES / "qwen3_moe" / "model.safetensors")
    count = len(tensors["model.layers.0.mlp.gate.weight"])
    config |= {key: 128 for key in ("num_experts", "num_local_experts") if key in config}
    for name in list(tensors):
        if name.endswith("mlp.gate.weight"):
            tensors[name] = np.resize(tensors[name], (128, config["hidden_size"]))
        elif ".experts.0." in name:
            more = (name.replace(".experts.0.", f".experts.{x}.") for x in range(count, 128))
            tensors |= dict.fromkeys(more, tensors[name])
    shards = {name: f"{index % 300}.safetensors" for index, name in enumerate(tensors)}
    for shard in set(shards.values()):
        save_file({k: x for k, x in tensors.items() if shards[k] == shard}, tmp_path / shard)
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    (tmp_path / "config.json").write_text(json.dumps(config))

    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 32, limits[1]))  # noqa: PTH208
    try:
        with Session(tmp_path, backend="numpy", isolate=False) as session:
            logits = session.run({"input_ids": np.array([[1, 2, 3]])})["logits"]
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert np.isfinite(logits).all() and logits.any()
