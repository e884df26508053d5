"""Text generation: a prompt's tokens, a prefill and a decode program, and the tokens they give."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rlx_studio.errors import StudioError
from rlx_studio.lab.context import Context
from rlx_studio.models.model import Model, Workload
from rlx_studio.profile.compile_profile import CompileProfile
from rlx_studio.runtime import jobs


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
    model.bind({"input_ids": np.array([tokens], np.float64)})
    decode = context_for(model.workload("decode", past=len(tokens) + max_new - 1))
    prefill = context_for(
        replace(model.workload("prefill", seq=len(tokens)), capacity=decode.workload.capacity)
    )
    stop = model.stop_tokens if isinstance(prompt, str) else frozenset()
    tokenizer = model.tokenizer()
    programs = [x.runnable(x.graph(profile, x is prefill), profile) for x in (prefill, decode)]
    new = decode.call(jobs.generate, *programs, tokens, max_new, stop)
    return Generation(new, tokenizer.decode(new) if tokenizer else None)


def _encode(model: Model, text: str, chat: bool) -> list[int]:
    if text.encode(errors="replace").decode() != text:
        raise StudioError("the prompt is not UTF-8 text")
    tokenizer = model.tokenizer()
    if tokenizer is None:
        raise StudioError(f"{model.name} has no tokenizer: give token ids instead")
    if chat:  # The template has written the special tokens already.
        return list(tokenizer.encode(model.chat(text), add_special_tokens=False).ids)
    return list(tokenizer.encode(text).ids)
