"""Text generation: a prompt's tokens, a prefill and a decode program, and the tokens they give."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from rlx_studio.errors import StudioError
from rlx_studio.ir.backend import reference
from rlx_studio.ir.builder import trace
from rlx_studio.ir.sampling import NEXT_TOKEN, Sample, drawn
from rlx_studio.ir.types import Type
from rlx_studio.lab.context import Context
from rlx_studio.models.model import Model, Workload
from rlx_studio.profile.compile_profile import CompileProfile
from rlx_studio.runtime import jobs
from rlx_studio.runtime.worker_state import finite


class Generation(NamedTuple):
    tokens: list[int]
    """The new tokens alone."""
    text: str | None
    """Those as text, if the model has a tokenizer."""


def generate(
    model: Model,
    context_for: Callable[[Workload], Context],
    profile: CompileProfile,
    prompt: str | Sequence[int],
    max_new: int,
    chat: bool,
) -> Generation:
    if max_new < 1:
        raise StudioError(f"the number of new tokens must be at least 1, not {max_new}")
    if chat and not isinstance(prompt, str):
        raise StudioError("a chat template applies to text, not to token ids")
    tokens = _encode(model, prompt, chat) if isinstance(prompt, str) else list(prompt)
    if not tokens:
        raise StudioError("the prompt is empty")
    stop = model.stop_tokens if isinstance(prompt, str) else frozenset()
    tokenizer = model.tokenizer()
    steps = _on_device if model.generates else _through_host
    new = list(steps(model, context_for, profile, tokens, max_new, stop))
    return Generation(new, tokenizer.decode(new) if tokenizer else None)


def _through_host(
    model: Model,
    context_for: Callable[[Workload], Context],
    profile: CompileProfile,
    tokens: list[int],
    max_new: int,
    stop: frozenset[int],
) -> Iterator[int]:
    """Each step is a run of its own, and the reference draws the token."""
    cache, wanted = model.host_cache(len(tokens) + max_new), profile.sampling
    assert cache, "the session has asked"
    sample = Sample(wanted.temperature, wanted.top_k, wanted.top_p, wanted.seed)
    program = lru_cache(1)(lambda context: context.runnable(context.hir, profile))
    fed = tokens
    for position in range(len(tokens), len(tokens) + max_new):
        workload, arrays = model.bind(cache.inputs(fed))
        context = context_for(replace(workload, phase="prefill" if fed is tokens else "decode"))
        outputs = model.present(finite(context.call(jobs.run, program(context), arrays)))
        cache.keep(outputs)
        logits = outputs["logits"][:, -1:].astype(np.float32)
        sampler = trace(lambda x: drawn(x, 0, sample)[NEXT_TOKEN], [Type(logits.shape)])
        fed = [int(reference().evaluate(sampler, {"x0": logits}, position)["result"].item())]
        yield fed[0]
        if fed[0] in stop:
            return


def _on_device(
    model: Model,
    context_for: Callable[[Workload], Context],
    profile: CompileProfile,
    tokens: list[int],
    max_new: int,
    stop: frozenset[int],
) -> list[int]:
    model.bind({"input_ids": np.array([tokens], np.float64)})
    decode = context_for(model.workload("decode", past=len(tokens) + max_new - 1))
    prefill = context_for(
        replace(model.workload("prefill", seq=len(tokens)), capacity=decode.workload.capacity)
    )
    programs = [x.runnable(x.graph(profile, x is prefill), profile) for x in (prefill, decode)]
    return decode.call(jobs.generate, *programs, tokens, max_new, stop)


def _encode(model: Model, text: str, chat: bool) -> list[int]:
    if text.encode(errors="replace").decode() != text:
        raise StudioError("the prompt is not UTF-8 text")
    tokenizer = model.tokenizer()
    if tokenizer is None:
        raise StudioError(f"{model.name} has no tokenizer: give token ids instead")
    if chat:  # The template has written the special tokens already.
        return list(tokenizer.encode(model.chat(text), add_special_tokens=False).ids)
    return list(tokenizer.encode(text).ids)
