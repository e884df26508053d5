"""Sound lossy profiles pass and have a cost. Faults smaller than that cost still fail."""

import json
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from rlx_studio import CompileProfile, ModelFlow, Session, Shape
from rlx_studio.compiler.fusion.rule import Move, Rule, covering
from rlx_studio.compiler.pipeline import compile_graph
from rlx_studio.compiler.registry import active_registry
from rlx_studio.ir.int8 import Quantise
from rlx_studio.ir.leaves import Iota
from rlx_studio.ir.pattern import call, op, var
from rlx_studio.ir.primitives import Pointwise
from rlx_studio.lab.numerics.error_metric import array_error, relative_error
from rlx_studio.lab.numerics.expectation import expect
from rlx_studio.lab.studies.error_checker import ErrorChecker
from rlx_studio.lab.trial import Prompt, Trial
from rlx_studio.profile.registry import CLASSES
from rlx_studio.runtime.worker_state import WorkerState
from support.graphs import device
from support.oracle import CASES, Case
from support.planting import planted

PLAIN = CompileProfile()
LOSSY = {
    "q8_0": PLAIN.with_setting("storage.weights", "q8_0"),
    "q4_0": PLAIN.with_setting("storage.weights", "q4_0"),
    "int8": PLAIN.with_setting("storage.activations", "int8"),
    "mixed": PLAIN.with_setting("precision.mixed", "auto"),
    "cache": PLAIN.with_class("KvCacheQuant", True),
}


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """A decoder whose rows are whole blocks, so that every matrix can be quantised."""
    config = json.loads((CASES / "llama" / "config.json").read_text())
    sizes = {"hidden_size": 64, "intermediate_size": 96, "head_dim": 16, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    path = tmp_path_factory.mktemp("small") / "config.json"
    path.write_text(json.dumps(config | sizes | heads))
    return path


def opened(model, backend="wgpu", **options):
    session = Session(model, backend=backend, isolate=False, **options)
    session._connection.host._state.device = device(backend)
    return session


def accuracy(session, max_error=None):
    compilation = session.compile()
    return ErrorChecker(session._context(session.workload), compilation).accuracy(
        compilation, max_error
    )


def finished(work):
    while True:
        try:
            next(work)
        except StopIteration as end:
            return end.value


@pytest.mark.parametrize("name", LOSSY)
def test_a_sound_lossy_profile_passes_and_fails_only_the_users_bound(small, name):
    session = opened(small, profile=LOSSY[name])
    free = accuracy(session)
    assert free.passed and free.error < 2e-5 and free.cost > 1e-4
    held = accuracy(session, free.cost / 2)
    assert held.correct and not held.passed
    assert (held.error, held.bound) == (free.cost, free.cost / 2)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("q8_0", r"unpack2x16float\(\w+\)"),
        ("q4_0", r"unpack2x16float\(\w+\)"),
        ("int8", r"bitcast<(vec4)?f(32)?>\(\w+\)"),
        ("cache", r"bitcast<(vec4)?f(32)?>\(\w+\)"),
    ],
)
def test_a_scale_that_is_off_by_one_percent_fails_whatever_cost_is_allowed(small, name, value):
    with planted(value, r"(\g<0> * 1.01)"):
        found = accuracy(opened(small, profile=LOSSY[name]), max_error=10)
    assert not found.passed and found.bound == 1e-4 and 5e-3 < found.error < 5e-2


@pytest.mark.parametrize("anchor", [Pointwise, Quantise])
def test_a_rewrite_that_is_off_by_one_percent_fails_under_coarser_roundings(
    small, anchor, monkeypatch
):
    wrong = covering(into=lambda m: (m.x * 1.01).apply(m.root.op))
    pattern = op(Quantise, var("x")) if anchor is Quantise else call("silu", var("x"))
    rules = (*active_registry().rules, Rule("relu_sqr", Move.REWRITE, pattern, site=wrong))
    monkeypatch.setattr("rlx_studio.lab.context.compile_graph", partial(compile_graph, rules=rules))
    profile = LOSSY["int8"].with_setting("storage.weights", "q4_0")
    found = accuracy(opened(small, backend="numpy", profile=profile))
    assert not found.correct and found.kernel_error < found.cost


def test_temporaries_that_wrongly_share_memory_fail(small):
    session = opened(small, profile=LOSSY["q8_0"])
    compilation = session.compile()
    program = compilation.program
    lives = [(i, x) for i, x in enumerate(program.buffers) if x.slot is not None]
    index, slot = next(
        (inner, outer.slot)
        for at, outer in lives
        for inner, x in lives
        if outer.live[0] < x.live[0] < outer.live[1]
        if not any({at, inner} <= set(launch.buffers) for launch in program.launches)
    )
    buffers = list(program.buffers)
    buffers[index] = buffers[index]._replace(slot=slot)
    slots = (max(program.slots),) * len(program.slots)
    broken = replace(compilation)
    vars(broken)["program"] = replace(program, buffers=tuple(buffers), slots=slots)
    assert not ErrorChecker(session._context(session.workload), broken).accuracy(broken).correct


def sound_under_every_rounding(name, **options):
    session = opened(name, **options)
    halves = session.profile.with_setting("precision.mixed", "auto")
    codes = session.profile.with_setting("storage.activations", "int8")
    for session.profile in (
        halves.with_setting("precision.compute", "f16"),
        codes.with_setting("storage.weights", "q4_0").with_class("KvCacheQuant", True),
    ):
        assert accuracy(session).correct


def test_a_launch_may_hold_nothing_but_float32s_noise():
    sound_under_every_rounding("exemplar:CompensatedResidual")


def test_a_span_of_keys_that_no_query_sees_may_hold_anything():
    profile = PLAIN.with_class_and_needs("AttnLseMerge")
    sound_under_every_rounding(CASES / "llama", past=600, profile=profile)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", [x.name for x in CLASSES])
def test_every_exemplar_is_sound_under_every_rounding(name):
    sound_under_every_rounding(f"exemplar:{name}")


@pytest.mark.parametrize("name", ["llama", "qwen3_5_text"])
def test_a_decode_step_is_checked_on_the_caches_of_its_own_prompt(name):
    """So it gives the logits that transformers gave for the whole text."""
    case = Case(name)
    ids = case.inputs["input_ids"].astype(np.int32)
    model = opened(CASES / name, "numpy").model
    model.example_inputs = lambda _: {"input_ids": ids[:, :-1]}
    step = model.workload("decode", len(ids), past=ids.shape[1] - 1)
    inputs = {"input_ids": ids[:, -1:]}
    trial = Trial(None, model.graph(step), inputs, step.past, Prompt.before(model, step))
    logits = finished(expect(trial)).values["logits"]
    np.testing.assert_allclose(logits, case.expected["logits"][:, -1:], atol=1e-4)


@pytest.mark.parametrize("padded", [False, True])
def test_given_inputs_go_through_the_cache(small, padded):
    ids = Case("llama").inputs["input_ids"]
    mask = np.ones(ids.shape)
    mask[:, -1] = not padded
    session = opened(small, backend="numpy", profile=LOSSY["cache"])
    result = session.verify({"input_ids": ids, "attention_mask": mask}, max_error=1e-5).result()
    assert result.accuracy.correct and not result.passed
    assert result.cause.classes == ("kv_cache_quant",)


def test_a_reference_that_was_dropped_midway_goes_on_where_it_was():
    done, bench = [], WorkerState("numpy", None)

    def work():
        for part in range(3):
            yield done.append(part)
        return "whole"

    dropped = bench.once("key", work())
    next(dropped)
    dropped.close()
    assert [finished(bench.once("key", work())) for _ in range(2)] == ["whole"] * 2
    assert done == [0, 1, 2]


@pytest.mark.parametrize("mask", [-1e4, -1e9, np.finfo(np.float32).min, -np.inf, 1e30])
def test_a_mask_does_not_set_the_scale(mask):
    expected = np.array([mask, 10, -2, mask, mask])
    assert array_error(expected + np.array([0, 0, 1, 0, 0]), expected) == pytest.approx(0.1)
    assert array_error(np.array([0, 10, -2, mask, mask]), expected) >= 1


def test_large_values_are_no_mask():
    expected = np.array([3e7, -2e6, 0.5])
    assert array_error(expected + 3, expected) == pytest.approx(1e-7)


def test_each_output_has_its_own_scale_and_integers_are_exact():
    expected = {"big": np.array([1e9]), "small": np.array([1.0]), "ids": np.array([10**8, 1])}
    assert relative_error(expected | {"small": np.array([1.5])}, expected) == 0.5
    assert relative_error(expected | {"ids": np.array([10**8 + 1, 1])}, expected) == 1


@pytest.mark.parametrize("mask", [-1e9, -np.inf])
def test_a_masked_output_shows_the_cost_of_the_rest(mask):
    rng = np.random.default_rng(0)
    w = rng.standard_normal((64, 64))

    def head(emit, x):
        first = x.builder.add(Iota(64)).map("lt", 1)
        return first.map("where", x.builder.constant(mask), x.matmul(emit.synth_param("w", w)))

    session = opened(ModelFlow("head").input("x", Shape([4, 64])).custom(head), "numpy")
    session.profile = LOSSY["q4_0"]
    inputs = session.model.example_inputs(session.workload)
    (got,), wanted = session.run(inputs).values(), (inputs["x"] @ w.T)[:, 1:]
    cost = np.abs(got[:, 1:] - wanted).max() / np.abs(wanted).max()
    assert session.measure().accuracy.cost == pytest.approx(cost, rel=1e-4)


@pytest.mark.parametrize(
    ("penalty", "shows"), [(lambda x: (x * -1 + 1) * -3e38, 1), (lambda x: x * -1e4, 0)]
)
def test_a_made_up_float_mask_hides_nothing(penalty, shows):
    flow = ModelFlow("masked").input("x", Shape([2, 8])).custom(lambda _, x: penalty(x).map("exp"))
    session = opened(flow, "numpy")
    assert (session.model.example_inputs(session.workload)["x"] == shows).all()


def test_a_lossy_profile_is_tuned_and_checked_without_a_bound(small, tmp_path):
    session = opened(small, backend="numpy", profile=LOSSY["q4_0"])
    session.tune(0.001).result().profile.save(tmp_path / "tuned.rlx.toml")
    session.profile = CompileProfile.from_toml_path(tmp_path / "tuned.rlx.toml")
    (step,) = session.profile.evidence.steps.values()
    assert step.error < step.bound < step.cost and session.check().result().passed


def test_check_fails_a_profile_that_became_lossy_after_it_was_tuned(small):
    session = opened(small, backend="numpy")
    session.profile = session.tune(0.001).result().profile.with_setting("storage.weights", "q8_0")
    (broken,) = (x for x in session.check().result().claims if not x.holds)
    assert broken.message.startswith("the cost is")
