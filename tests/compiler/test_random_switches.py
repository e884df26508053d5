"""Seeded properties: whatever is switched, the values are the reference's and "off" never fires."""

import random

import numpy as np
import pytest

from rlx_studio import CompileProfile
from rlx_studio.compiler.pipeline import compile_graph
from rlx_studio.ir.backend import reference
from rlx_studio.ir.composites import LayerNorm, RmsNorm, Rope, Softcap, Softmax
from rlx_studio.lab.numerics.error_metric import EXACT, relative_error
from rlx_studio.lab.trial import Trial
from rlx_studio.models.open import open_model
from rlx_studio.profile.registry import CLASSES
from rlx_studio.runtime.worker_state import allocate_state
from support.graphs import Sketch, assert_close, device, few_of, target
from support.oracle import CASES, Case, session

FAMILIES = sorted(path.name for path in CASES.iterdir())
DECODERS = ["llama", "gemma2", "gemma3_text", "qwen2_moe", "qwen3_5_text", "deepseek_v3"]


def random_profile(rng):
    using = CompileProfile().with_setting("fusion.policy", rng.choice(["direct", "fusable"]))
    share = rng.choice([0.5, 0.8, 0.95])
    for each in CLASSES:
        using = using.with_class(each.id, not each.lossy and rng.random() < share)
    return using


def assert_only_what_is_on_fired(compilation):
    fired = {x.class_id for x in compilation.decisions if x.status == "fired"}
    shaping = {name for launch in compilation.program.launches for name in launch.classes}
    assert shaping <= fired
    assert all(compilation.profile.is_on(class_id) for class_id in fired)


def check_a_family(name, seed, backend):
    case, rng = Case(name), random.Random(f"{name}{seed}")
    outputs = session(name, random_profile(rng), backend).run(case.inputs)
    for key, expected in case.expected.items():
        assert_close(outputs[key], expected, 3e-4 if name == "flux2" else 1e-4)


def check_a_cached_step(name, seed, backend, schedule="software"):
    model, rng = open_model(Case(name).model), random.Random(f"{name}{seed}")
    phase, tokens = rng.choice([("decode", None), ("decode", None), ("prefill", 7)])
    workload = model.workload(phase, rng.choice([1, 1, 2]), tokens, rng.choice([3, 300]))
    hir = model.graph(workload)
    compilation = compile_graph(hir, random_profile(rng), phase, target(schedule))
    assert_only_what_is_on_fired(compilation)
    trial = Trial(name, hir, model.example_inputs(workload), workload.past)
    state = allocate_state(device(backend), [compilation.program], trial.state)
    got = device(backend).load(compilation.program, state).run(trial.inputs, trial.position)
    expected = reference().evaluate(hir, {**trial.inputs, **trial.state}, trial.position)
    assert relative_error(got, expected) <= EXACT


@pytest.mark.parametrize("name", FAMILIES)
def test_a_random_subset_of_classes_on_each_family(name):
    check_a_family(name, 0, "numpy")


@pytest.mark.parametrize("seed", few_of(range(2), 0))
@pytest.mark.parametrize("name", DECODERS)
def test_a_random_subset_of_classes_on_a_cached_step(name, seed):
    check_a_cached_step(name, seed, "wgpu")


def random_graph(s, rng):
    """Square, so that every value can meet every other, transposed or not."""
    size = rng.choice([4, 6, 8])
    pool = [s.random(size, size)[0] for _ in range(2)]

    def pick():
        return rng.choice(pool[-3:] if rng.random() < 0.6 else pool)

    def small():
        return s.weight(*rng.choice([(size,), (size, 1), (1, 1)]))[0]

    def halves(x, axis):
        return [x.narrow(axis, start, size // 2) for start in (size // 2, 0)]

    steps = [
        lambda x: x.map(rng.choice(["silu", "gelu", "gelu_approx", "sigmoid", "relu", "tanh"])),
        lambda x: x.map(rng.choice(["add", "add", "mul", "mul", "sub", "max"]), pick()),
        lambda x: x.map(rng.choice(["add", "mul"]), rng.choice([small(), 0.5])),
        lambda x: x.matmul(s.weight(size, size)[0] * 0.4),
        lambda x: x.matmul(pick().map("tanh")),
        lambda x: x.apply(RmsNorm(0.1), s.weight(size)[0]),
        lambda x: x.apply(LayerNorm(0.1), s.weight(size)[0], s.weight(size)[0]),
        lambda x: x.apply(rng.choice([Softmax(), Softcap(2.0)])),
        lambda x: x.apply(Rope(rng.random() < 0.5), *(s.weight(size // 2)[0] for _ in "cs")),
        lambda x: x - pick().reduce(rng.choice(["sum", "mean", "max"])),
        lambda x: x.transpose(1, 0),
        lambda x: s.concat([halves(x, axis := rng.randrange(2))[0], halves(pick(), axis)[1]], axis),
    ]
    for _ in range(rng.randint(6, 16)):
        pool.append(rng.choices(steps, [4, 6, 4, 4, 1, 3, 1, 1, 1, 1, 1, 1])[0](pick()))
    return [
        pool[-1].narrow(0, size - 1, 1) if rng.random() < 0.3 else pool[-1],
        *rng.sample(pool, 2),
    ]


def check_a_graph(seed, schedule="software"):
    s, rng = Sketch(), random.Random(seed)
    compilation = s.compile(*random_graph(s, rng), using=random_profile(rng), on=target(schedule))
    assert_only_what_is_on_fired(compilation)
    expected = reference().evaluate(compilation.hir, s.arrays, 0)
    for got, wanted in zip(s.run(compilation), expected.values(), strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-4 * max(1, np.abs(wanted).max()), rtol=0)


@pytest.mark.parametrize("seed", range(40))
def test_a_random_graph(seed):
    check_a_graph(seed)
