"""No rule takes a look-alike for its pattern: exemplars, each changed in one place, stay right."""

import random
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest

from rlx_studio import Session
from rlx_studio.compiler.pipeline import compile_graph
from rlx_studio.ir.composites import Attention, RmsNorm, Softmax
from rlx_studio.ir.printer import format_graph
from rlx_studio.ir.rewrite import lower
from rlx_studio.ir.types import ShapeError
from rlx_studio.lab.numerics.error_metric import relative_error
from rlx_studio.lab.trial import Trial
from rlx_studio.profile.registry import CLASSES
from rlx_studio_numpy.interpreter import interpret
from support.bounds import error_bound
from support.graphs import Sketch, assert_close, device, few_of, target
from support.mutants import mutants
from support.oracle import Case

MODELS = {x.id: f"exemplar:{x.id}" for x in CLASSES if x.id != "sparse_attention"}
"""Sparse attention is only near the truth on the inputs that its exemplar arranges."""

MODELS |= {name: Case(name).model for name in ("onnx_mlp", "onnx_bert")}

QUICK = ["add_norm", "layer_norm", "gemv_gate_up_glu", "mat_mul_bias_gelu", "flash_prefill"]


def is_unstable(trial, bound):
    """Whether a change has left a result that is out of range, or that noise or rounding upsets.
    The compiler has no part in this."""
    rng, expected = np.random.default_rng(0), trial.reference(trial.hir)
    if not all(1e-20 < np.abs(x).max() < 1e20 for x in expected.values() if x.any()):
        return True
    floats = {name: x for name, x in trial.inputs.items() if x.dtype.kind == "f"}
    noisy = {name: x * rng.normal(1, bound / 30, x.shape) for name, x in floats.items()}
    moved = replace(trial, inputs=trial.inputs | noisy).reference(trial.hir)
    rounded = interpret(trial.hir, trial.inputs | trial.state, trial.position, np.float32)
    return max(relative_error(x, expected) for x in (moved, rounded)) > bound / 2


def check_mutants(name, backend, count):
    session = Session(MODELS[name], backend="numpy", isolate=False)
    step, rng = session.workload, random.Random(name)
    inputs = session.model.example_inputs(step)
    for graph in (lower(session.hir, lambda _: True), lower(session.hir)):
        for mutant in islice(mutants(graph, rng), count):
            compilation = compile_graph(mutant, session.profile, step.phase, target("software"))
            trial, bound = Trial(None, mutant, inputs, step.past), error_bound(compilation)
            got = trial.step(device(backend), compilation.program).outputs()
            error = relative_error(got, trial.reference(mutant))
            assert error <= bound or is_unstable(trial, bound), format_graph(mutant)


@pytest.mark.parametrize("name", few_of(MODELS, *QUICK))
def test_on_numpy(name):
    check_mutants(name, "numpy", 10)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", MODELS)
def test_on_the_device(name):
    check_mutants(name, "wgpu", 5)


@pytest.mark.parametrize("shape", [(1, 5, 2, 8), (2, 5, 4, 8)], ids=["batch", "heads"])
def test_attention_whose_values_broadcast_stays_in_parts(shape):
    """Its primitives are exactly those of attention, over operands that no kernel of it reads."""
    s = Sketch()
    (q, qs), (k, ks), (v, vs) = s.random(2, 3, 4, 8), s.random(2, 5, 2, 8), s.random(*shape)
    with pytest.raises(ShapeError, match="attention cannot take"):
        q.apply(Attention(0.3), k, v)
    q, k, v = (x.reshape(*x.shape[:2], 2, -1, 8) for x in (q, k, v))
    scores = q.transpose(0, 2, 3, 1, 4).matmul(k.transpose(0, 2, 3, 1, 4)) * 0.3
    mixed = scores.apply(Softmax()).matmul(v.transpose(0, 2, 3, 4, 1))
    (got,) = s.run(s.compile(mixed.transpose(0, 3, 1, 2, 4).reshape(2, 3, 4, 8)))
    ks, vs = (np.broadcast_to(x.repeat(4 // x.shape[2], 2), (2, 5, 4, 8)) for x in (ks, vs))
    weights = np.exp(0.3 * np.einsum("bqhd,bkhd->bhqk", qs, ks))
    assert_close(got, np.einsum("bhqk,bkhd->bqhd", weights / weights.sum(-1, keepdims=True), vs))


def test_a_gain_that_is_also_an_output_is_stored():
    s = Sketch()
    weight, values = s.weight(8)
    gain = weight + 1.0
    _, got = s.run(s.compile(s.random(3, 8)[0].apply(RmsNorm(0.1), gain), gain))
    assert_close(got, values + 1, 1e-6)
