"""The search for a mix: rank the weights, confirm a few rungs, and judge on unseen text."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from threading import Event
from time import monotonic

from rlx_studio.compiler.passes.quantise import Matrix, matrices
from rlx_studio.errors import CheckError, StudioError, unknown
from rlx_studio.ir.types import Array
from rlx_studio.lab.context import Context
from rlx_studio.lab.quality import savings
from rlx_studio.lab.quality.divergence import Quality
from rlx_studio.lab.quality.ladder import Ladder, Saving, Step, bytes_saved, values_in
from rlx_studio.lab.quality.scorer import MAX_TOKENS, ContextFor, Scorer, quickest
from rlx_studio.lab.quality.sensitivity import Sensitivity
from rlx_studio.lab.quality.text import Text, cut_windows, spread
from rlx_studio.lab.studies.study import Progress, Steps
from rlx_studio.lab.tuning.tuner import Tuning, check_budget, recorded, with_evidence
from rlx_studio.profile.compile_profile import CompileProfile
from rlx_studio.profile.fields import WeightStorage
from rlx_studio.profile.text_evidence import FrontierPoint, TextEvidence
from rlx_studio.profile.weight_mix import WeightMix

OBJECTIVES = "time", "size"
WINDOW = 256
MIN_WINDOWS = 4
RANKING_WINDOWS = 16

_MAX_CONFIRMATIONS = 4
_NEAR_ENOUGH = 0.9
"""A rung that uses this share of the bound ends the search."""

# The share of the budget by which each part should be over.
_RANKED, _FORMATS_PRICED, _SETTINGS_PRICED = 0.15, 0.3, 0.45
_CONFIRMED, _SURVEYED, _TIMED = 0.6, 0.45, 0.9
_ONE_RUN = 0.02
"""The share of the budget for one run over the search's half of the text."""

_FEWEST_WINDOWS = 4
"""In a run, whatever the budget, if the text has them. Fewer say too little of the rest."""
_DECODED = 1
"""A decode step costs as much as many prefilled tokens, so only the judge takes more."""


def check_max_kl(max_kl: float | None) -> None:
    if max_kl is not None and not 0 < max_kl < math.inf:
        raise StudioError(f"the bound on KL must be a number above 0, not {max_kl}")


def tune_on_text(
    context: Context,
    context_for: ContextFor,
    start: CompileProfile,
    text: Text,
    max_kl: float,
    objective: str,
    budget: float,
    stop: Event,
) -> Steps[Tuning]:
    """`context` is the step whose time or memory counts."""
    check_max_kl(max_kl)
    check_budget(budget)
    if objective not in OBJECTIVES:
        raise unknown("objective", objective, OBJECTIVES)
    search = _Search(context, context_for, start, text, max_kl, objective, budget, stop)
    for message in search.run():
        yield Progress(min(search.spent, 1), message)
    return search.result


def ranking_windows(windows: Array) -> Array:
    """Some of the search's half, far apart from the first few on, since time may run out."""
    own = windows[::2][spread(len(windows[::2]), RANKING_WINDOWS)]
    return own[sorted(range(len(own)), key=lambda x: f"{x:08b}"[::-1])]


class _Search:
    """Windows alternate between the search and the judge, so that the two never share one."""

    result: Tuning

    def __init__(
        self,
        context: Context,
        context_for: ContextFor,
        start: CompileProfile,
        text: Text,
        max_kl: float,
        objective: str,
        budget: float,
        stop: Event,
    ) -> None:
        self._began, self._budget, self._stop = monotonic(), budget, stop
        self._context, self._start, self._text = context, start, text
        self._max_kl, self._objective = max_kl, objective
        self._base = replace(start.with_setting("storage.weights", "as_loaded"), mix=WeightMix())
        self._windows = cut_windows(model := context.model, text, WINDOW, MIN_WINDOWS)
        self._scorer = Scorer(model, quickest(model, context_for), self._windows.shape[1])
        self._confirmed: dict[int, Quality] = {}
        self._settled = False

    @property
    def spent(self) -> float:
        return math.inf if self._stop.is_set() else (monotonic() - self._began) / self._budget

    def run(self) -> Iterator[str]:
        yield "computing the reference"
        own, unseen = self._split()
        self._own = self._windows[own]
        sensitivity = Sensitivity(self._context.model, self._base, self._windows.shape[1])
        for done, window in enumerate(ranking_windows(self._windows)):
            if not done or self.spent < _RANKED:
                yield f"ranking the weights, on window {done + 1}"
                sensitivity.observe(window)
        yield f"measuring what each format saves in {self._objective}"
        self._ladder = Ladder(self._base, sensitivity, self._saving(sensitivity), self._settings())
        yield from self._confirm()
        yield "judging the winner on text that the search did not see"
        rung, judged = self._judge(unseen)
        yield "verifying and timing the winner"
        winner = with_evidence(self._context, self._ladder.profile(rung), self._start)
        yield "timing the frontier"
        record = TextEvidence(
            sha256=self._text.sha256,
            objective=self._objective,
            max_kl=self._max_kl,
            window=WINDOW,
            unseen=tuple(unseen),
            tokens=judged.tokens,
            kl=tuple(map(recorded, judged.kl)),
            top1=recorded(judged.top1.mean),
            perplexity=recorded(judged.perplexity.mean),
            reference_perplexity=recorded(judged.reference_perplexity.mean),
            weight_bytes=judged.weight_bytes,
            frontier=tuple(self._point(x, x == rung) for x in sorted(self._confirmed)),
        )
        profile, seconds = replace(winner, text_evidence=record), monotonic() - self._began
        tried, improved = len(self._confirmed), rung > 0
        self.result = Tuning(profile, improved, self._moves(rung), tried, self._settled, seconds)

    def _split(self) -> tuple[list[int], list[int]]:
        """As many windows for each as the budget allows. The first run also loads the weights."""
        for _ in range(2):
            began = monotonic()
            self._scorer.score(self._base, self._windows[:1], _DECODED)
        affordable = int(_ONE_RUN * self._budget / (monotonic() - began))
        wanted = min(max(affordable, _FEWEST_WINDOWS), MAX_TOKENS // self._windows.shape[1])
        pairs = spread(len(self._windows) // 2, wanted)
        return [2 * x for x in pairs], [2 * x + 1 for x in pairs]

    def _saving(self, sensitivity: Sensitivity) -> Saving:
        if self._objective == "size":
            return bytes_saved
        rates = {}
        for format, rate in savings.timed_formats(self._context, self._base, sensitivity.matrices):
            rates[format] = rate
            if self.spent > _FORMATS_PRICED:
                break

        def ms_saved(matrix: Matrix, format: WeightStorage) -> float:
            return rates.get(format, 0) * values_in([matrix]) if matrix.multiplied else 0

        return ms_saved

    def _settings(self) -> Iterator[Step]:
        """No gradient prices these, so each that saves something gets a short run."""
        find = savings.cache_savings if self._objective == "size" else savings.timed_settings
        for move, saving in find(self._context, self._base):
            if saving > 0:
                quality = self._scorer.score(move.apply(self._base), self._own[:1])
                yield Step(move, saving, quality.kl.mean)
            if self.spent > _SETTINGS_PRICED:
                break

    def _confirm(self) -> Iterator[str]:
        """Each run corrects the estimates' scale. A rung holds if its whole interval does."""
        holds, fails, scale = 0, len(self._ladder.kl), 1.3
        while not self._settled and len(self._confirmed) < _MAX_CONFIRMATIONS and fails > 1:
            if self._confirmed and self.spent > _CONFIRMED:
                return
            aim = (1 + _NEAR_ENOUGH) / 2 * self._max_kl
            rung = min(max(self._rung_at(aim / scale), holds + 1), fails - 1)
            yield f"confirming mix {len(self._confirmed) + 1}"
            high = self._measure(rung).kl.high
            scale = max(high, 1e-12) / max(self._ladder.kl[rung], 1e-12)
            holds, fails = (rung, fails) if high <= self._max_kl else (holds, rung)
            self._settled = fails == holds + 1 or _NEAR_ENOUGH <= high / self._max_kl <= 1
        for times in (1 / 3, 3):
            if self.spent < _SURVEYED:
                yield "measuring the frontier on either side"
                self._measure(self._rung_at(times * self._max_kl / scale))

    def _judge(self, unseen: list[int]) -> tuple[int, Quality]:
        """The furthest rung that holds there too. If none that was confirmed does, safer ones."""
        holding = [x for x, found in self._confirmed.items() if found.kl.high <= self._max_kl]
        lowest = self._ladder.kl[min(holding or self._confirmed, default=0)]
        safer = (self._rung_at(lowest / times) for times in (2, 8))
        for rung in sorted({*holding, *safer, 0}, reverse=True):
            profile = self._ladder.profile(rung)
            is_timed = rung and self._objective == "time"
            if is_timed and not savings.gain_ms(self._context, profile, self._base):
                continue
            judged = self._scorer.score(profile, self._windows[unseen])
            if judged.kl.mean <= self._max_kl:
                self._measure(rung)
                return rung, judged
        raise CheckError(
            f"even with its weights as loaded, the profile to start from has a KL of"
            f" {judged.kl.mean:.2g}, beyond the bound of {self._max_kl:.2g}"
        )

    def _rung_at(self, estimated_kl: float) -> int:
        return bisect_right(self._ladder.kl, estimated_kl) - 1

    def _measure(self, rung: int) -> Quality:
        if rung not in self._confirmed:
            profile = self._ladder.profile(rung)
            self._confirmed[rung] = self._scorer.score(profile, self._own, _DECODED)
        return self._confirmed[rung]

    def _point(self, rung: int, chosen: bool) -> FrontierPoint:
        found, step_ms = self._confirmed[rung], 0.0
        if chosen or self.spent < _TIMED:
            compilation = self._context.compile(self._ladder.profile(rung))
            step_ms = self._context.quick_time(compilation).step_ms
        kl, top1, step_ms = map(recorded, (found.kl.mean, found.top1.mean, step_ms))
        return FrontierPoint(found.weight_bytes, kl, top1, step_ms, chosen)

    def _moves(self, rung: int) -> tuple[str, ...]:
        mir = self._context.compile(self._ladder.profile(rung)).mir
        counts = Counter(str(x.weight.format) for x in matrices(mir)).most_common()
        formats = f"matrices: {', '.join(f'{count} in {format}' for format, count in counts)}"
        return (formats, *(x.name for x in self._ladder.settings(rung))) if rung else ()
