"""Weights that stay packed on the device, against the `gguf` package's dequantiser."""

from dataclasses import replace

import gguf
import numpy as np
import pytest

from rlx_studio.files import FileVersion
from rlx_studio.ir.leaves import Param
from rlx_studio.ir.primitives import ExpertMatMul, Gather, MatMul
from rlx_studio.ir.types import Format
from rlx_studio.ir.weights import Literal, Weight
from rlx_studio.models.readers.gguf.tensor import GgufTensor
from support.graphs import Sketch, assert_close, profile, target

HALVES = {
    **{name: [0] for name in ("Q8_0", "Q4_0", "Q5_0")},
    **{name: [0, 1] for name in ("Q4_1", "Q5_1", "Q4_K", "Q5_K")},
    "Q6_K": [104],
}
"""Which 16-bit words of a block are floats. Every other bit is drawn at random."""

FORMATS = ["F16", "BF16", *HALVES]


@pytest.fixture
def packed(tmp_path):
    def make(name, *shape, scale=1.0):
        kind, rng = gguf.GGMLQuantizationType[name], np.random.default_rng(1)
        if name in HALVES:
            data = rng.integers(0, 256, gguf.quant_shape_to_byte_shape(shape, kind), np.uint8)
            words = data.reshape(-1, gguf.GGML_QUANT_SIZES[kind][1]).view(np.float16)
            words[:, HALVES[name]] = scale * rng.uniform(-1, 1, (len(words), len(HALVES[name])))
        else:
            data = gguf.quantize(rng.standard_normal(shape, np.float32), kind).view(np.uint8)
        data.tofile(tmp_path / name)
        file = FileVersion.of(tmp_path / name)
        return GgufTensor("w", shape, kind, file, 0), gguf.dequantize(data, kind)

    return make


def weight_buffers(compilation):
    return [x.type for x in compilation.program.buffers if x.weight]


@pytest.mark.parametrize("scale", [1.0, 2e-5], ids=["normal", "subnormal"])
@pytest.mark.parametrize("name", FORMATS)
def test_gather_gives_every_value(packed, name, scale):
    weight, values = packed(name, 5, 768, scale=scale)
    sketch = Sketch()
    ids, rows = sketch.given(np.array([4, 0, 3, 1, 2, 4]))
    compilation = sketch.compile(sketch.add(Param(weight)).apply(Gather(), ids))
    assert_close(sketch.run(compilation)[0], values[rows], 1e-6)
    (held,) = weight_buffers(compilation)
    assert (held.format.name, held.nbytes) == (name, weight.file.path.stat().st_size)


@pytest.mark.parametrize("schedule", ["software", "plain"])
@pytest.mark.parametrize("rows", [1, 6], ids=["gemv", "gemm"])
@pytest.mark.parametrize("name", FORMATS)
def test_matmul(packed, name, rows, schedule):
    weight, values = packed(name, 7, 512 if name.endswith("K") else 96)
    sketch = Sketch()
    x, given = sketch.random(rows, weight.shape[1])
    compilation = sketch.compile(x.apply(MatMul(), sketch.add(Param(weight))), on=target(schedule))
    assert_close(sketch.run(compilation)[0], given @ values.T, 1e-5)


@pytest.mark.parametrize("name", ["Q4_0", "Q6_K"])
def test_experts(packed, name):
    weight, values = packed(name, 5, 3, 256)
    sketch = Sketch()
    (x, given), (ids, chosen) = sketch.random(2, 1, 256), sketch.given(np.array([[4, 0], [1, 3]]))
    compilation = sketch.compile(x.apply(ExpertMatMul(), sketch.add(Param(weight)), ids))
    assert [held.format.name for held in weight_buffers(compilation)] == [name]
    assert_close(sketch.run(compilation)[0], (values[chosen] * given[:, :, None]).sum(-1), 1e-5)


def test_a_weight_past_the_binding_limit_is_split_and_stays_packed(packed):
    weight, values = packed("Q5_K", 40, 256)
    sketch = Sketch()
    x, given = sketch.random(1, 256)
    small = replace(target("software"), binding_bytes=4096)
    compilation = sketch.compile(x.apply(MatMul(), sketch.add(Param(weight))), on=small)
    held = weight_buffers(compilation)
    assert len(held) > 1
    assert {part.format for part in held} == {Format.Q5_K}
    assert_close(sketch.run(compilation)[0], given @ values.T, 1e-5)


@pytest.mark.parametrize("name", ["F16", "BF16"])
def test_rows_that_start_within_a_word(packed, name):
    weight, values = packed(name, 7, 13)
    sketch = Sketch()
    x, given = sketch.random(1, 13)
    compilation = sketch.compile(x.apply(MatMul(), sketch.add(Param(weight))))
    assert_close(sketch.run(compilation)[0], given @ values.T, 1e-5)


@pytest.mark.parametrize("backend", ["wgpu", "numpy"])
def test_precision_compute_leaves_a_packed_weight_alone(packed, backend):
    weight, values = packed("Q6_K", 3, 256)
    sketch = Sketch()
    x, given = sketch.random(1, 256)
    using = profile(precision__compute="bf16")
    compilation = sketch.compile(x.apply(MatMul(), sketch.add(Param(weight))), using=using)
    assert [held.format for held in weight_buffers(compilation)] == [Format.Q6_K]
    assert_close(sketch.run(compilation, backend=backend)[0], given @ values.T, 1e-5)


@pytest.mark.parametrize("rows", [GgufTensor.rows, Weight.rows])
def test_a_span_of_rows_keeps_its_format(packed, rows):
    weight, values = packed("Q4_0", 6, 2, 64)
    span = rows(weight, 2, 3)
    assert (span.shape, span.format) == ((3, 2, 64), Format.Q4_0)
    assert np.array_equal(span.load(), values[2:5])
    assert np.array_equal(gguf.dequantize(span.encoded(), weight.kind), values[2:5])


def test_a_span_that_cannot_stay_packed_is_floats(packed):
    weight, values = packed("Q8_0", 64)
    for whole in (weight, Literal.of("w", values)):
        span = whole.rows(5, 9)
        assert span.format is Format.F32
        assert np.array_equal(span.encoded().view(np.float32), values[5:14])


def test_packed_experts_past_the_binding_limit_are_cut_without_decoding(packed):
    weight, values = packed("Q4_K", 3, 10, 256)
    sketch = Sketch()
    (x, given), (ids, chosen) = sketch.random(2, 1, 256), sketch.given(np.array([[2, 0], [1, 2]]))
    y = x.apply(ExpertMatMul(), sketch.add(Param(weight)), ids)
    compilation = sketch.compile(y, on=replace(target("software"), binding_bytes=2048))
    assert [(x.dtype.name, x.shape[1]) for x in weight_buffers(compilation)] == [
        ("Q4_K", rows) for rows in (4, 4, 2)
    ]
    assert_close(sketch.run(compilation)[0], (values[chosen] * given[:, :, None]).sum(-1), 1e-5)
