"""What a backend renders is what is shown, what crosses to the worker and what runs."""

import pickle
import re
import subprocess
import sys
import tracemalloc
from unittest.mock import Mock

import gguf
import numpy as np
import pytest
from safetensors.numpy import save_file

from rlx_studio import ModelFlow, Session, Shape
from rlx_studio.compiler.pipeline import compile_graph
from rlx_studio.files import FileVersion
from rlx_studio.ir.backend import Source, find_backend, render_program
from rlx_studio.ir.program import Program
from rlx_studio.ir.target import Target
from rlx_studio.ir.types import BufferType, Format
from rlx_studio.ir.weight_layout import WeightLayout
from rlx_studio.lab import connection
from rlx_studio.models.files.repository import Folder
from rlx_studio.models.files.safetensors import WHOLE, Checkpoint
from rlx_studio.models.readers.gguf import tensor
from rlx_studio.models.readers.gguf.tensor import GgufTensor
from rlx_studio.runtime import worker_state
from rlx_studio_numpy import NumpyBackend
from rlx_studio_numpy.backend import NumpyDevice
from rlx_studio_wgpu import WgpuBackend
from support.graphs import Sketch, assert_close, device, profile, target
from support.oracle import CASES

WGPU = find_backend("wgpu")
X = np.linspace(0, 1, 8, dtype=np.float32)


def as_sine(source):
    assert "sqrt(" in source.text
    return source._replace(text=source.text.replace("sqrt(", "sin("))


class Sine(WgpuBackend):
    def render(self, program):
        return tuple(map(as_sine, super().render(program)))


def tiny_llama(on):
    with Session("tiny-llama", backend="numpy", isolate=False) as session:
        return compile_graph(session.hir, session.profile, "prefill", on).program


@pytest.mark.parametrize("isolate", [False, True])
def test_a_backend_that_overrides_render_runs_what_it_shows(monkeypatch, isolate):
    """The worker has only the stock backend, so the changed shader must travel to it."""
    monkeypatch.setattr(connection, "find_backend", lambda _: Sine())
    flow = ModelFlow("root").input("x", Shape([8])).stage(lambda _, x: x.map("sqrt"))
    with Session(flow, isolate=isolate) as session:
        (shown,) = session.sources(session.compile())
        (got,) = session.run({"x": X}).values()
    assert "sin(" in shown.text and "sqrt(" not in shown.text
    assert_close(got, np.sin(X), 1e-3)


def test_a_check_renders_nothing_beside_the_device(monkeypatch):
    class Mute(NumpyBackend):
        def render(self, program):
            raise AssertionError("the worker rendered")

    monkeypatch.setattr(worker_state, "find_backend", lambda _: Mute())
    with Session(CASES / "qwen3_moe", backend="numpy", isolate=False) as session:
        result = session.verify().result()
    assert result.passed and "layer1" in result.layers


def test_launches_of_one_kernel_may_be_given_different_sources():
    program = tiny_llama(Target())

    class ByScope(NumpyBackend):
        def render(self, program):
            return tuple(Source(f"call {x.scope}", (1, 1, 1), "call") for x in program.launches)

    texts = [source.text for source in render_program(ByScope(), program).sources]
    assert texts == [f"call {launch.scope}" for launch in program.launches]


def test_a_shader_is_swapped_by_its_digest_in_every_launch_and_no_other():
    s = Sketch()
    x, _ = s.given(X)
    unfused = profile(fusion__skip=True)
    compilation = s.compile(x.map("sqrt").map("exp").map("sqrt"), using=unfused)
    rendered = render_program(WGPU, compilation.program)
    (root,) = (x for x in rendered.kernels.values() if "sqrt(" in x.source.text)
    edited = rendered.with_sources({root.digest: as_sine(root.source)})
    assert_close(device().load(edited, {}).run(s.arrays)["y0"], np.sin(np.exp(np.sin(X))), 1e-3)


def test_it_pickles_plainly_and_its_digests_hold_in_another_process():
    rendered = render_program(WGPU, tiny_llama(Target()))
    script = (
        "import pickle, sys; program = pickle.load(sys.stdin.buffer);"
        "print(*(program.kernels[x.kernel].digest for x in program.launches));"
        "assert 'rlx_studio_wgpu' not in sys.modules"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], input=pickle.dumps(rendered))
    digests = printed.decode().split()
    assert digests == [rendered.kernels[x.kernel].digest for x in rendered.launches]
    assert len(set(digests)) == len(set(rendered.sources)) < len(digests)


@pytest.mark.parametrize("on", ["plain", "subgroups"])
def test_what_a_kernel_says_of_itself_is_what_its_text_declares(on):
    kernels = render_program(WGPU, tiny_llama(target(on))).kernels.values()
    for source, bindings in kernels:
        arrays = re.findall(r"var<workgroup> \w+: array<(?:vec(\d))?[^,]*, (\d+)>", source.text)
        sizes = (4 * int(width or 1) * int(count) for width, count in arrays)
        assert source.workgroup_bytes == sum(size + -size % 16 for size in sizes)
        assert source.uses_position == ("var<uniform> position" in source.text)
        access = re.findall(r"var<storage, (\w+)>", source.text)
        assert access == ["read_write" if x.written else "read" for x in bindings]
    assert {x.source.uses_position for x in kernels} == {True, False}
    assert any(x.source.workgroup_bytes for x in kernels)


@pytest.mark.parametrize(("chunk_bytes", "reads"), [(1 << 20, [204]), (16, [136, 68])])
def test_a_packed_weight_s_bytes_need_no_adapter(tmp_path, monkeypatch, chunk_bytes, reads):
    monkeypatch.setattr("rlx_studio.ir.weight_layout.CHUNK_BYTES", chunk_bytes)
    monkeypatch.setattr(tensor, "read_array", read := Mock(wraps=tensor.read_array))
    kind = gguf.GGMLQuantizationType.Q8_0
    values = np.random.default_rng(0).standard_normal((3, 64), np.float32)
    (blocks := gguf.quantize(values, kind)).tofile(tmp_path / "w")
    weight = GgufTensor("w", (3, 64), kind, FileVersion.of(tmp_path / "w"), 0)
    layout = WeightLayout(weight, BufferType((3, 64), Format.Q8_0))
    held = np.zeros(layout.nbytes, np.uint8)
    for offset, chunk in layout.chunks():
        held[offset : offset + chunk.size] = chunk
    quants, scales = held[:192].view(np.int8).reshape(6, 32), held[192:204].view(np.float16)
    decoded = quants * scales.astype(np.float32)[:, None]
    assert np.array_equal(decoded.reshape(3, 64), gguf.dequantize(blocks, kind))
    assert [np.prod(call.args[-1]) for call in read.call_args_list] == reads


def test_a_checkpoint_s_matrix_is_converted_without_being_read_whole(tmp_path, monkeypatch):
    monkeypatch.setattr("rlx_studio.ir.weight_layout.CHUNK_BYTES", 1 << 16)
    values = np.random.default_rng(0).standard_normal((4099, 257)).astype(np.float16)
    save_file({"w": values}, tmp_path / WHOLE)
    whole = Checkpoint.open(Folder(tmp_path), (), WHOLE).weight("w", values.shape)
    for weight, expected in ((whole, values), (whole.rows(5, 4001), values[5:4006])):
        layout = WeightLayout(weight, BufferType(weight.shape, Format.F32))
        held = np.zeros(expected.shape, np.float32)
        tracemalloc.start()
        for offset, chunk in layout.chunks():
            held.reshape(-1).view(np.uint8)[offset : offset + chunk.size] = chunk
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert np.array_equal(held, expected) and peak < expected.nbytes / 2


def test_a_buffer_that_is_read_by_vectors_and_then_by_elements_is_declared_once():
    s = Sketch()
    x, xs = s.random(8, 8)
    compilation = s.compile(x + x.transpose(1, 0))
    (source,) = WGPU.render(compilation.program)
    assert "x0: array<f32>" in source.text and "y0: array<vec4<f32>>" in source.text
    assert_close(s.run(compilation)[0], xs + xs.T, 1e-6)


def test_a_backend_of_the_first_release_is_given_what_it_expects(monkeypatch):
    """Its sources have three fields, and its device takes a `Program` whose buffers say `dtype`."""
    formats = set()

    class OldDevice(NumpyDevice):
        def load(self, program, state):
            assert isinstance(program, Program)
            formats.update(x.type.dtype.numpy for x in program.buffers if x.weight)
            return super().load(program, state)

    class Old(NumpyBackend):
        def render(self, program):
            return tuple(Source(f"call {x.name}", (1, 1, 1), "call") for x in program.launches)

        def open(self, adapter=None):
            return OldDevice()

    for module in (connection, worker_state):
        monkeypatch.setattr(module, "find_backend", lambda _: Old())
    halved = profile(precision__compute="f16")
    with Session(CASES / "llama", profile=halved, isolate=False) as session:
        assert session.sources(session.compile())[0].text.startswith("call ")
        assert session.verify().result().passed
    assert formats == {np.dtype("f2"), np.dtype("f4")}
