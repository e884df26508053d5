"""The gemv template on several rows and on integers, and schedules for GPUs of other widths."""

from dataclasses import replace

import gguf
import numpy as np
import pytest

from rlx_studio.ir.backend import find_backend
from rlx_studio.ir.leaves import Param
from rlx_studio.ir.types import Format
from rlx_studio.lab.selftest.formats import Noise
from rlx_studio.schedule.choice import stage_schedules
from rlx_studio_wgpu.runtime.adapters import describe
from support.graphs import Sketch, assert_close, few_of, profile, target
from support.stand_ins import StandIn

BLOCKS = [x.name for x in Format if x.block.values > 1]


def source(compilation):
    return find_backend("wgpu").render(compilation.program)[-1]


@pytest.mark.parametrize(("rows", "held"), [(11, Format.F16), (5, Format.Q4_K)])
def test_a_few_rows_share_their_weights(rows, held):
    s, weight = Sketch(), Noise("w", (7, 768), held)
    x, xs = s.random(rows, 768)
    compilation = s.compile(x.matmul(s.add(Param(weight))), on=target("subgroups"))
    assert source(compilation).template == "gemv"
    assert_close(s.run(compilation)[0], xs @ weight.load().T, 1e-5)


def test_a_group_may_have_more_outputs_than_lanes():
    s = Sketch()
    (x, xs), (w, ws) = s.random(3, 22), s.weight(5, 22)
    fields = {"columns": 2, "lanes": 4, "rows": 4, "threads": 8}
    using = profile().with_schedule("gemv_1x3x5x22x1", fields)
    compilation = s.compile(x.matmul(w), using=using, on=target("plain"))
    assert "@workgroup_size(8)" in source(compilation).text
    assert_close(s.run(compilation)[0], xs @ ws.T, 1e-5)


@pytest.mark.parametrize(("lanes", "columns"), [(4, 8), (8, 2), (64, 1)])
def test_sums_are_dealt_to_lanes_within_a_subgroup_and_across_several(lanes, columns):
    s = Sketch()
    (x, xs), (w, ws) = s.random(3, 260), s.weight(9, 260)
    fields = {"columns": columns, "lanes": lanes, "rows": 4, "threads": 64, "unroll": 0}
    using = profile().with_schedule("gemv_1x3x9x260x1", fields)
    compilation = s.compile(x.matmul(w), using=using, on=target("subgroups"))
    assert "deal(" in source(compilation).text
    assert_close(s.run(compilation)[0], xs @ ws.T, 1e-5)


def test_a_stored_schedule_for_a_gemm_keeps_its_template():
    s, on = Sketch(), target("subgroups")
    y = s.random(8, 512)[0].matmul(s.weight(16, 512)[0])
    profiles = profile(), profile().with_schedule("gemm_1x8x16x512x1", {"rows": 2})
    assert [source(s.compile(y, using=x, on=on)).template for x in profiles] == ["gemv", "gemm"]


@pytest.mark.parametrize("integer_dots", [True, False])
@pytest.mark.parametrize("name", few_of(BLOCKS, "Q8_0", "Q4_K", "Q6_K"))
def test_int8_activations_meet_blocks_as_integers(name, integer_dots):
    s, weight = Sketch(), Noise("w", (5, 512), Format[name])
    codes = s.rng.integers(-127, 128, (2, 16, 32))
    codes[..., 3] = 127
    # These values are whole steps of their blocks' scales, so that quantising loses nothing.
    x, xs = s.given((codes * s.rng.uniform(0.5, 2, (2, 16, 1))).reshape(2, 512))
    on = replace(target("subgroups"), integer_dots=integer_dots)
    y = x.matmul(s.add(Param(weight)))
    compilation = s.compile(y, using=profile(arithmetic__matmul="int8"), on=on)
    assert ("dot4I8Packed" in source(compilation).text) == integer_dots
    values = gguf.dequantize(weight.encoded(), gguf.GGMLQuantizationType[name])
    assert_close(s.run(compilation)[0], xs @ values.T.astype(np.float64), 1e-5)


@pytest.mark.parametrize(
    ("name", "kind", "cores"),
    [
        ("Apple M2", "IntegratedGPU", 8),
        ("Apple M3 Max", "IntegratedGPU", 32),
        ("Intel(R) Arc(tm) Graphics (MTL)", "IntegratedGPU", 16),
        ("NVIDIA GeForce RTX 3060 Laptop GPU", "DiscreteGPU", 32),
        ("NVIDIA GeForce RTX 4090", "DiscreteGPU", 128),
        ("NVIDIA A100-SXM4-80GB", "DiscreteGPU", 128),
    ],
)
def test_an_adapter_s_name_gives_its_width(name, kind, cores):
    assert describe(StandIn(device=name, adapter_type=kind)).target.cores == cores


def test_a_narrow_gpu_gets_larger_shares_of_the_work():
    def schedule(rows, cores):
        s = Sketch()
        y = s.random(rows, 2048)[0].matmul(s.add(Param(Noise("w", (1024, 2048), Format.Q4_0))))
        program = s.compile(y, on=replace(target("subgroups"), cores=cores)).program
        return stage_schedules(program.launches[0].kernel, program.target)[0]

    assert schedule(1, 8).lanes < schedule(1, 128).lanes
    assert schedule(256, 8).workgroups < schedule(256, 128).workgroups
