"""The scorer: it runs windows of a text through prefill and cached decode, and judges them."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache, partial
from threading import Event

import numpy as np

from rlx_studio.array_cache import ArrayCache
from rlx_studio.ir.program import Program
from rlx_studio.ir.rendered import RenderedProgram
from rlx_studio.ir.types import Array
from rlx_studio.lab.connecting import connect
from rlx_studio.lab.context import Context
from rlx_studio.lab.quality.divergence import Quality, compact, summarise, token_scores
from rlx_studio.lab.quality.text import Text, cut_windows, spread
from rlx_studio.lab.studies.study import Progress, Steps
from rlx_studio.models.model import Model, Workload
from rlx_studio.profile.compile_profile import CompileProfile
from rlx_studio.runtime import jobs
from rlx_studio.runtime.worker_state import WorkerState, allocate_state, finite, load

WINDOW = 512
MAX_TOKENS = 8192
DECODED = 16
"""How many of a window's last predictions are made one at a time, over the cache."""

ContextFor = Callable[[Workload], Context]


def quickest(model: Model, context_for: ContextFor) -> ContextFor:
    """The device, unless it is a software adapter: NumPy runs the same programs much faster."""
    if not context_for(model.workload()).adapter.target.software:
        return context_for
    host = connect("numpy", None, isolate=False)
    return partial(Context, model, hir=lru_cache(4)(model.graph), connection=host)


class Scorer:
    """Profiles run on `context_for`'s device, over windows of `length` tokens."""

    def __init__(self, model: Model, context_for: ContextFor, length: int) -> None:
        self._whole = quickest(model, context_for)(
            Workload("prefill", 1, length - 1, all_logits=True)
        )
        model.check_weights(self._whole.hir)
        # A weight's recipe holds the version of its file, so the nodes change with the checkpoint.
        self._cache = ArrayCache("logits", self._whole.hir.nodes)
        self._context_for, self._decode = context_for, model.workload("decode", past=length - 2)

    def reference(self, window: Array) -> Array:
        """The unquantised model's logits, from one pass with no cache."""

        def compute() -> Array:
            outputs = self._whole.call(jobs.run, self._exact, {"input_ids": window[None, :-1]})
            return compact(finite(outputs)["logits"][0])

        return self._cache.get(window, compute)

    def scoring(
        self, profile: CompileProfile, windows: Array, decoded: int = DECODED
    ) -> Iterator[Quality]:
        """The quality so far, after each window."""
        prefilled = windows.shape[1] - 1 - min(decoded, windows.shape[1] // 2)
        prefill = Workload("prefill", 1, prefilled, 0, self._decode.capacity, all_logits=True)
        steps = self._context_for(prefill), self._context_for(self._decode)
        programs = [step.runnable(step.hir, profile) for step in steps]
        jobs.require_same_caches(*programs)
        step, scores = steps[0], list[Array]()
        for window in windows:
            reference = self.reference(window)
            logits = step.call(_teacher_forced, *programs, window[:-1], prefilled)
            scores.append(token_scores(logits, reference, window[1:], prefilled))
            yield summarise(scores, weight_bytes(programs[1]), str(step.adapter))

    def score(self, profile: CompileProfile, windows: Array, decoded: int = DECODED) -> Quality:
        *_, whole = self.scoring(profile, windows, decoded)
        return whole

    @cached_property
    def _exact(self) -> RenderedProgram:
        return self._whole.runnable(self._whole.hir, CompileProfile())


def measure_quality(
    model: Model,
    context_for: ContextFor,
    profile: CompileProfile,
    text: Text,
    window: int,
    max_tokens: int,
    stop: Event,
) -> Steps[Quality]:
    """A text of more than `max_tokens` is judged on windows from all over it."""
    windows = cut_windows(model, text, window)
    windows = windows[spread(len(windows), max_tokens // windows.shape[1])]
    yield Progress(0, f"judging window 1 of {len(windows)}")
    for so_far in Scorer(model, context_for, windows.shape[1]).scoring(profile, windows):
        if stop.is_set():
            break
        message = f"KL {so_far.kl.mean:.4f} after window {so_far.windows} of {len(windows)}"
        yield Progress(so_far.windows / len(windows), message, so_far)
    return so_far


def weight_bytes(program: Program) -> dict[str, int]:
    """By format, the largest first."""
    held = Counter[str]()
    for buffer in program.buffers:
        if buffer.weight:
            held[str(buffer.type.format)] += buffer.type.nbytes
    return dict(held.most_common())


def _teacher_forced(
    worker: WorkerState,
    prefill: RenderedProgram,
    decode: RenderedProgram,
    tokens: Array,
    prefilled: int,
) -> Iterator[Array | None]:
    """The logits after each token. Decode is fed the text's tokens, and not its own."""
    state = allocate_state(worker.device, [prefill])
    steps: Sequence[tuple[RenderedProgram, range]] = (
        (prefill, range(0, prefilled, prefilled)),
        (decode, range(prefilled, len(tokens))),
    )
    logits = []
    for program, positions in steps:
        executable = load(worker.device, program, state)
        for at in positions:
            outputs = executable.run({"input_ids": tokens[None, at : at + positions.step]}, at)
            logits.append(finite(outputs)["logits"][0])
            yield None
    yield np.concatenate(logits)
