from itertools import combinations

import ml_dtypes
import numpy as np
import pytest

from rlx_studio import StudioError
from rlx_studio.compiler.pipeline import compile_graph
from rlx_studio.ir.leaves import Position
from rlx_studio.ir.primitives import RowWrite
from rlx_studio.ir.program import BufferKind
from rlx_studio.ir.target import Target
from rlx_studio.models.open import open_model
from support.graphs import Sketch, assert_close, profile


@pytest.mark.parametrize(("dce", "launches"), [(True, 1), (False, 2)])
def test_dead_code_runs_only_without_dce(dce, launches):
    s = Sketch()
    x, xs = s.random(5)
    x.map("exp")
    compilation = s.compile(x * 3.0, using=profile(passes__dce=dce))
    assert len(compilation.program.launches) == launches
    assert_close(s.run(compilation)[0], xs * 3)


@pytest.mark.parametrize(("folding", "launches"), [(True, 1), (False, 3)])
def test_ops_on_weights_alone_are_folded_on_the_host(folding, launches):
    s = Sketch()
    (x, xs), (w, ws) = s.random(2, 4), s.weight(4, 3)
    scaled = w.transpose(1, 0) * s.constant(4.0).map("sqrt")
    compilation = s.compile(x.matmul(scaled), using=profile(passes__constant_folding=folding))
    assert len(compilation.program.launches) == launches
    assert_close(s.run(compilation)[0], xs @ ws * 2)


def test_a_table_cannot_be_read_as_it_was_before_a_write_in_place():
    s = Sketch()
    cache = s.cache(1, 4, 2)[0]
    written = cache.apply(RowWrite(), s.random(1, 1, 2)[0], s.add(Position()))
    with pytest.raises(StudioError, match="also read elsewhere"):
        s.compile(written + cache)


@pytest.mark.parametrize("using", [profile(), profile(fusion__skip=True)], ids=["fused", "skip"])
def test_temporaries_share_slots_only_when_their_lives_are_apart(using):
    model = open_model("tiny-llama")
    program = compile_graph(model.graph(model.workload()), using, "decode", Target()).program
    uses = {}
    for step, launch in enumerate(program.launches):
        for index in launch.buffers:
            if program.buffers[index].kind is BufferKind.TEMPORARY:
                uses.setdefault(index, []).append(step)
    for a, b in combinations(uses, 2):
        if program.buffers[a].slot == program.buffers[b].slot:
            assert uses[a][-1] < uses[b][0] or uses[b][-1] < uses[a][0]
    assert all(
        program.buffers[x].type.nbytes <= program.slots[program.buffers[x].slot] for x in uses
    )
    assert sum(program.slots) < program.nbytes(BufferKind.TEMPORARY) / 3


@pytest.mark.parametrize("backend", ["wgpu", "numpy"])
@pytest.mark.parametrize("width", [7, 8])
@pytest.mark.parametrize("compute", ["f16", "bf16"])
def test_half_weights_are_the_rounded_weights_exactly(compute, width, backend):
    s = Sketch()
    (x, _), (w, ws) = s.given(np.eye(width)), s.weight(5, width)
    compilation = s.compile(x.matmul(w), using=profile(precision__compute=compute))
    rounded = ws.astype({"f16": np.float16, "bf16": ml_dtypes.bfloat16}[compute])
    assert_close(s.run(compilation, backend=backend)[0], rounded.astype(np.float64).T, 0)


@pytest.mark.parametrize("f16", [True, False])
def test_mixed_precision_rounds_what_passes_between_kernels(f16):
    s = Sketch()
    (x, xs), (eye, _) = s.random(3, 8), s.given(np.eye(8))
    using = profile(precision__mixed="auto")
    (got,) = s.run(s.compile(x.map("neg").matmul(eye), using=using, on=Target(f16=f16)))
    assert (got == got.astype(np.float16)).all()
    assert_close(got, -xs, 2**-10)
