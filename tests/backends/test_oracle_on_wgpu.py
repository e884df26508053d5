"""Whole models on the device, against what `transformers` computed."""

from dataclasses import replace

import numpy as np
import pytest

from rlx_studio.compiler.pipeline import compile_graph
from rlx_studio.ir.program import BufferKind
from rlx_studio.ir.target import Target
from rlx_studio.models.open import open_model
from support.graphs import SCHEDULES, assert_close, device, few_of, profile, target
from support.oracle import Case, session

DECODERS = ["llama", "llama_bf16_sharded"]


def classes_with_a_site():
    """Switching any other class off changes nothing in these models."""
    found = set()
    for name, phase in (("llama", "prefill"), ("llama", "decode"), ("bert", "prefill")):
        model = open_model(Case(name).path)
        workload = model.workload(phase, seq=6 if phase == "prefill" else None, past=0)
        using = profile(fusion__policy="fusable")
        decisions = compile_graph(model.graph(workload), using, phase, Target()).decisions
        found |= {x.class_id for x in decisions if x.status != "off"}
    return sorted(found)


PROFILES = {
    "default": profile(),
    "skip": profile(fusion__skip=True),
    "fusable": profile(fusion__policy="fusable"),
    "no passes": profile(passes__dce=False, passes__constant_folding=False),
} | {f"no {name}": profile(name) for name in classes_with_a_site()}


@pytest.mark.parametrize("using", PROFILES)
@pytest.mark.parametrize("name", [*DECODERS, "bert"])
def test_the_full_pass(name, using):
    case = Case(name)
    outputs = session(name, PROFILES[using]).run(case.inputs)
    assert outputs.keys() == case.expected.keys()
    for key, expected in case.expected.items():
        assert_close(outputs[key], expected)


@pytest.mark.parametrize("backend", ["wgpu", "numpy"])
def test_biases_and_padding(backend):
    case = Case("llama_options")
    outputs = session("llama_options", profile(), backend).run(case.inputs)
    assert_close(outputs["logits"], case.expected["logits"])


@pytest.mark.parametrize("backend", ["wgpu", "numpy"])
@pytest.mark.parametrize("using", ["default", "skip"])
@pytest.mark.parametrize("name", DECODERS)
def test_greedy_tokens(name, using, backend):
    case = Case(name)
    prompt = case.inputs["input_ids"][0, : case.facts["prompt_length"]].tolist()
    generated = session(name, PROFILES[using], backend).generate(prompt, 8)
    assert generated.tokens == case.facts["greedy_tokens"]


def check_cached_steps(name, using, on):
    """A prefill in two chunks and then decode steps, all over one cache, for the whole batch."""
    case, model = Case(name), open_model(Case(name).path)
    ids, expected = case.inputs["input_ids"].astype(np.int32), case.expected["logits"]
    decode = model.workload("decode", batch=len(ids), past=ids.shape[1])
    prefill = replace(model.workload("prefill", batch=len(ids), seq=6), capacity=decode.capacity)
    programs = [
        compile_graph(model.graph(x), using, x.phase, on).program for x in (prefill, decode)
    ]
    caches = (x for x in programs[0].buffers if x.kind is BufferKind.STATE)
    stale = {x.name: np.full(x.type.shape, 50, np.float32) for x in caches}
    state = device().allocate_state(stale)
    chunk, step = (device().load(program, state) for program in programs)
    steps = [(chunk, 0, 6), (chunk, 6, 12), *((step, x, x + 1) for x in range(12, ids.shape[1]))]
    logits = [run.run({"input_ids": ids[:, a:b]}, a)["logits"][:, 0] for run, a, b in steps]
    assert_close(np.stack(logits, axis=1), expected[:, [end - 1 for *_, end in steps]])


@pytest.mark.parametrize("using", few_of(PROFILES, "default", "skip", "no row_write", "no rope"))
def test_cached_steps_give_the_logits_of_the_full_pass(using):
    check_cached_steps("llama", PROFILES[using], device().adapter.target)


@pytest.mark.parametrize("schedule", few_of(SCHEDULES, "subgroups"))
def test_cached_steps_under_every_schedule(schedule):
    check_cached_steps("llama_bf16_sharded", profile(), target(schedule))
