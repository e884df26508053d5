"""Sensitivity: an estimate of the KL that each matrix adds in each format, with no run of it.

To second order, errors `e` in the weights cost `sum(F * e**2) / 2`, where `F` is the diagonal of
the Fisher information. `F` is the squared gradient of the log-probability of tokens that are drawn
from the model itself, so one pass forwards and back gives it for every weight at once. It is kept
as its sums over rows and over columns.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from threading import Event

import numpy as np

from rlx_studio.array_cache import ArrayCache
from rlx_studio.compiler.passes.quantise import Matrix, Quantised, matrices
from rlx_studio.compiler.pipeline import simplified
from rlx_studio.ir.types import Array, Format
from rlx_studio.ir.weights import Literal
from rlx_studio.lab.quality.gradients import gradients
from rlx_studio.lab.quality.text import Text, cut_windows, spread
from rlx_studio.lab.studies.study import Progress, Steps
from rlx_studio.models.model import Model, Workload
from rlx_studio.profile.compile_profile import CompileProfile
from rlx_studio.profile.fields import WeightStorage
from rlx_studio.profile.weight_mix import spell_columns

PASS_TOKENS = 128
"""How much of a window is taken. Every activation of it is held until the way back."""

_SAMPLED_ROWS = 64
_SALIENT_COLUMNS = 48
_SALIENT_TIMES = 3, 1000
"""The least and the most times the median that a column is recorded as counting."""


class Sensitivity:
    def __init__(self, model: Model, profile: CompileProfile, length: int) -> None:
        self._length = min(length, PASS_TOKENS)
        hir = model.graph(Workload("prefill", 1, self._length, all_logits=True))
        model.check_weights(hir)
        self._graph = simplified(hir, profile)
        self.matrices = matrices(self._graph)
        self._rows = {x.node: np.zeros(x.weight.shape[:-1]).ravel() for x in self.matrices}
        self._columns = {x.node: np.zeros(x.weight.shape[-1]) for x in self.matrices}
        self._cache, self._tokens = ArrayCache("sensitivity", self._graph.nodes), 0

    def observe(self, window: Array) -> None:
        tokens = window[: self._length]
        found = self._cache.get(tokens, partial(self._squared_gradients, tokens))
        for sums in (*self._rows.values(), *self._columns.values()):
            own, found = np.split(found, [len(sums)])
            sums += own
        self._tokens += self._length

    def importance(self, matrix: Matrix) -> str:
        """Its few columns that count far more than the rest, as a profile records them."""
        columns = self._columns[matrix.node]
        times = np.rint(columns / (np.median(columns) or np.inf)).clip(max=_SALIENT_TIMES[1])
        salient = np.argsort(-columns)[:_SALIENT_COLUMNS]
        return spell_columns(
            {int(x): int(times[x]) for x in salient if times[x] >= _SALIENT_TIMES[0]}
        )

    def estimates(self, matrix: Matrix, fitted: bool) -> Iterator[tuple[WeightStorage, float]]:
        """The KL in each format that fits, from a sample of rows that favours the sensitive."""
        weight, shares = matrix.weight, np.cumsum(self._rows[matrix.node])
        marks = (np.arange(_SAMPLED_ROWS) + 0.5) / _SAMPLED_ROWS * shares[-1]
        rows = Literal.of(
            "", weight.load().reshape(len(shares), -1)[np.searchsorted(shares, marks)]
        )
        for format in filter(matrix.fits, WeightStorage):
            if format not in ("as_loaded", weight.format):
                held = Quantised(
                    "", rows.shape, rows, Format(format), fitted, self.importance(matrix)
                )
                errors = np.square(held.load() - rows.values).mean(0)
                yield format, float(errors @ self._columns[matrix.node]) / 2 / self._tokens

    def _squared_gradients(self, tokens: Array) -> Array:
        """The sum for each row of every matrix, and then for each column, end to end."""
        rows = {node: np.zeros_like(x) for node, x in self._rows.items()}
        columns = {node: np.zeros_like(x) for node, x in self._columns.items()}
        seed = partial(_drawn_token_gradient, np.random.default_rng(tokens))
        for node, gradient in gradients(self._graph, {"input_ids": tokens[None]}, rows, seed):
            flat = gradient.reshape(-1, gradient.shape[-1])
            rows[node] += np.einsum("ij,ij->i", flat, flat)
            columns[node] += np.einsum("ij,ij->j", flat, flat)
        return np.concatenate([np.zeros(0), *rows.values(), *columns.values()])


def rank_weights(
    model: Model, profile: CompileProfile, text: Text, windows: int, stop: Event
) -> Steps[dict[str, float]]:
    """By name, the estimated KL of each matrix if it alone were in Q4_0."""
    cut = cut_windows(model, text, PASS_TOKENS)
    chosen, sensitivity = spread(len(cut), windows), Sensitivity(model, profile, cut.shape[1])
    for done, place in enumerate(chosen):
        yield Progress(done / len(chosen), f"ranking weights on window {done + 1} of {len(chosen)}")
        sensitivity.observe(cut[place])
        if stop.is_set():
            break
    ranked = defaultdict[str, float](float)
    for matrix in sensitivity.matrices:
        found = (kl for format, kl in sensitivity.estimates(matrix, False) if format == "q4_0")
        ranked[matrix.name] += next(found, 0.0)
    return dict(ranked)


def _drawn_token_gradient(rng: np.random.Generator, logits: Array) -> Array:
    rows = logits.reshape(-1, logits.shape[-1])
    shares = np.exp(rows - rows.max(-1, keepdims=True))
    shares /= shares.sum(-1, keepdims=True)
    for row in shares:
        row[rng.choice(len(row), p=row)] -= 1
    return np.asarray(shares, np.float32).reshape(logits.shape)
