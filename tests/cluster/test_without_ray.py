"""The parts of running on a cluster that need none."""

import pickle
import subprocess
import sys

import numpy as np
import onnx
import pytest

from rlx_studio import Session, StudioError
from rlx_studio.flow.weights import Random
from rlx_studio.ir.backend import Adapter, find_backend
from rlx_studio.ir.target import Target
from rlx_studio.lab.connection import Lanes
from rlx_studio.lab.context import Context
from rlx_studio.lab.timing.method import RACE_ROUNDS, Round
from rlx_studio.lab.tuning import search
from rlx_studio.lab.tuning.candidates import Candidate
from rlx_studio.runtime.cluster import join, node, weights
from rlx_studio.runtime.worker_state import WorkerState
from rlx_studio_wgpu.runtime import adapters
from support.oracle import CASES, Case


@pytest.fixture
def kept(monkeypatch, tmp_path):
    monkeypatch.setenv(weights.FOLDER_VARIABLE, str(tmp_path / "kept"))
    monkeypatch.setattr(weights, "CHUNK_BYTES", 10_000)
    return tmp_path / "kept"


def delivered(value):
    message = weights.pack(value)
    for weight in set(message.chunks.values()):
        for _, chunk in weights.chunks_of(weight):
            weights.keep(chunk)
    assert str(CASES).encode() not in message.pickled
    return pickle.loads(message.pickled)


@pytest.fixture
def sending(kept, monkeypatch):
    """Each job runs on what a node would be sent."""

    def call(_, job, *arguments):
        return next(job(WorkerState("numpy", None), *delivered(arguments)))

    monkeypatch.setattr(Context, "call", call)


@pytest.mark.parametrize("name", ["llama_bf16_sharded", "llama_gguf_q8_0", "qwen3_moe", "onnx_mlp"])
def test_a_sent_program_names_no_file_and_matches_the_oracle(name, sending):
    case = Case(name)
    session = Session(case.model, backend="numpy", isolate=False)
    for output, got in session.run(case.inputs).items():
        expected = case.expected[output]
        assert np.abs(got - expected).max() < 1e-4 * np.abs(expected).max()


def test_packed_onnx_weights_are_sent_packed(sending, kept, tmp_path):
    rng = np.random.default_rng(0)
    codes, scales = rng.integers(0, 16, (64, 64), np.uint8), rng.random((64, 1), np.float32)
    packed = (codes[:, ::2] | codes[:, 1::2] << 4).reshape(64, 1, 32)
    model = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
        g (float[2, 64] x) => (float[2, 64] y) {
            y = com.microsoft.MatMulNBits <K = 64, N = 64, bits = 4, block_size = 64> (x, w, s)
        }"""
    )
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, (packed, scales), "ws"))
    path = tmp_path / "packed.onnx"
    onnx.save(model, path, save_as_external_data=True, location="packed.data", size_threshold=0)
    session, x = Session(path, backend="numpy", isolate=False), rng.random((2, 64), np.float32)
    expected = x @ ((codes - 8.0) * scales).T
    np.testing.assert_allclose(session.run({"x": x})["y"], expected, atol=1e-4)
    assert sum(chunk.stat().st_size for chunk in kept.iterdir()) == packed.nbytes + scales.nbytes


def test_random_weights_stay_recipes():
    assert weights.pack(Random("w", (1 << 20, 1 << 20), seed=0)).chunks == {}


def test_a_damaged_chunk_is_refused_and_then_asked_for_again(kept):
    program = Session(CASES / "llama", backend="numpy", isolate=False).compile().program
    weight = next(x.weight for x in program.buffers if x.weight)
    rows = delivered(weight.rows(1, 2))
    np.testing.assert_array_equal(rows.load(), weight.load()[1:3])
    (kept / (first := rows.whole.chunks[0])).write_bytes(b"cut short")
    with pytest.raises(StudioError, match="was damaged"):
        rows.load()
    assert weights.lacking(list(rows.whole.chunks)) == {first}


@pytest.mark.parametrize("address", ["local", "auto", "", "ray://head:10001", "head:99999"])
def test_only_a_named_head_is_joined(address, monkeypatch):
    monkeypatch.setitem(sys.modules, "rlx_studio.runtime.cluster.placement", None)
    with pytest.raises(StudioError, match="named by its head's HOST:PORT"):
        join(address)


def test_a_missing_ray_is_one_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "rlx_studio.runtime.cluster.placement", None)
    with pytest.raises(StudioError, match=r"pip install 'rlx-studio\[ray\]'"):
        join("127.0.0.1:1")


def test_a_local_session_does_not_import_ray():
    script = (
        "import sys, rlx_studio as x; x.Session('exemplar:GemmBias', backend='numpy',"
        " isolate=False).run(); sys.exit('ray' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.skipif(sys.platform != "linux", reason="the adapter may not be Vulkan's")
def test_this_machine_s_adapter_is_found_by_its_uuid():
    best = find_backend("wgpu").choose()
    with adapters._loader_settings():
        uuid = dict(adapters.vulkan_devices())[best.name]
    assert uuid.strip("GPU-0") and find_backend("wgpu").choose(uuid) == best
    with pytest.raises(StudioError, match="no adapter with the UUID"):
        find_backend("wgpu").choose("GPU-0")


@pytest.fixture
def three_cards(monkeypatch):
    """Vulkan lists them in another order than NVIDIA does. A card's handle is its UUID."""
    devices = [("Big", "GPU-c"), ("Small", "GPU-a"), ("Big", "GPU-b")]
    found = [(Adapter("wgpu", name, "Vulkan", Target()), uuid) for name, uuid in devices]
    monkeypatch.setattr(adapters, "find_adapters", lambda _: found)
    monkeypatch.setattr(adapters, "vulkan_devices", lambda: devices)
    monkeypatch.setattr(node.shutil, "which", lambda _: None)


def test_ray_s_index_leads_to_that_very_card(three_cards, monkeypatch):
    said = subprocess.CompletedProcess([], 0, "0, GPU-a\n1, GPU-b\n2, GPU-c\n")
    monkeypatch.setattr(node.shutil, "which", lambda name: name)
    monkeypatch.setattr(node.subprocess, "run", lambda *_, **__: said)
    kinds, by_uuid = node.inventory("wgpu", 3)
    assert ([x.name for x in kinds], by_uuid) == (["Small", "Big"], True)
    chosen = [adapters.choose_adapter(node.uuid_of(x))[1] for x in ("0", "1", "2", "GPU-b")]
    assert chosen == ["GPU-a", "GPU-b", "GPU-c", "GPU-b"]


def test_cards_that_cannot_be_told_apart_are_refused(three_cards):
    with pytest.raises(StudioError, match="cannot tell which is which"):
        node.inventory("wgpu", 3)


class AllAtOnce(Lanes):
    def __init__(self):
        self.waiting = []

    def submit(self, work):
        self.waiting.append(work)
        return []

    def finish(self):
        waiting, self.waiting = self.waiting, []
        return [work() for work in waiting]


@pytest.mark.parametrize(("both_ms", "kept_moves"), [(7.0, 2), (9.5, 1)])
def test_a_second_winner_must_also_beat_the_first(monkeypatch, both_ms, kept_moves):
    names = "add_norm", "merged_qkv"

    def race(_, *sides):
        ours, theirs = (
            (10.0, 9.0, both_ms)[sum(not x.profile.is_on(y) for y in names)] for x in sides
        )
        return [Round(ours, theirs, ours - theirs)] * RACE_ROUNDS, 0.0

    moves = [Candidate(x, lambda profile, x=x: profile.with_class(x, False)) for x in names]
    monkeypatch.setattr(Context, "race", race)
    session = Session(CASES / "llama", backend="numpy", isolate=False)
    context = session._context(session.workload)
    checkers = {context: search.ErrorChecker(context, session.compile())}
    climb = search.Search(checkers, session.profile, None, lambda: 1, AllAtOnce())
    list(climb.run(lambda _: moves))
    assert (climb.kept, climb.tried) == (list(names[:kept_moves]), 3)
