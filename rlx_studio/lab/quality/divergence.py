"""Divergence: how a profile's predictions of each next token differ from the reference's."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rlx_studio.ir.types import Array
from rlx_studio.lab.timing.intervals import CONFIDENCE

_ROWS_AT_ONCE = 16
_RUN_TOKENS = 32
"""Neighbouring tokens are alike, so intervals resample runs of this many."""

_SCORES = np.dtype([(x, float) for x in ("kl", "top1", "loss", "reference_loss", "decoded")])


class Estimate(NamedTuple):
    """A mean over tokens, with its 99% interval."""

    mean: float
    low: float
    high: float


@dataclass(frozen=True)
class Quality:
    kl: Estimate
    """Of the profile's distribution from the unquantised model's, in nats."""
    top1: Estimate
    """The share of tokens at which both find the same next token likeliest."""
    perplexity: Estimate
    reference_perplexity: Estimate
    decode_kl: float
    """Over those tokens alone that went through cached decode."""
    tokens: int
    """How many predictions were judged."""
    windows: int
    window: int
    """The tokens in each window."""
    weight_bytes: int
    formats: dict[str, int]
    """The bytes of the weights in each format."""
    adapter: str


def compact(logits: Array) -> Array:
    """Each row less its largest, in f16, which is finest where the probability is."""
    return np.asarray((logits - logits.max(-1, keepdims=True)).clip(-100), np.float16)


def token_scores(logits: Array, reference: Array, following: Array, prefilled: int) -> Array:
    """A record for each token that has one `following` it."""
    scores = np.zeros(len(following), _SCORES)
    for at in range(0, len(scores), _ROWS_AT_ONCE):
        rows = np.arange(at, min(at + _ROWS_AT_ONCE, len(scores)))
        ours, theirs = _log_softmax(logits[rows]), _log_softmax(reference[rows])
        scores["kl"][rows] = (np.exp(theirs) * (theirs - ours)).sum(-1).clip(0)
        scores["top1"][rows] = ours.argmax(-1) == theirs.argmax(-1)
        scores["loss"][rows] = -ours[rows - at, following[rows]]
        scores["reference_loss"][rows] = -theirs[rows - at, following[rows]]
    scores["decoded"][prefilled:] = True
    return scores


def summarise(windows: list[Array], formats: dict[str, int], adapter: str) -> Quality:
    scores = np.concatenate(windows)
    return Quality(
        kl=_mean(scores["kl"]),
        top1=_mean(scores["top1"]),
        perplexity=Estimate(*np.exp(_mean(scores["loss"])).tolist()),
        reference_perplexity=Estimate(*np.exp(_mean(scores["reference_loss"])).tolist()),
        decode_kl=float(np.average(scores["kl"], weights=scores["decoded"])),
        tokens=len(scores),
        windows=len(windows),
        window=len(windows[0]) + 1,
        weight_bytes=sum(formats.values()),
        formats=formats,
        adapter=adapter,
    )


def _log_softmax(logits: Array) -> Array:
    shifted = logits.astype(np.float32)
    shifted = (shifted - shifted.max(-1, keepdims=True)).clip(-100)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(-1, keepdims=True)))


def _mean(values: Array) -> Estimate:
    """The interval is a block bootstrap's."""
    runs = np.array_split(values, min(max(len(values) // _RUN_TOKENS, 16), len(values), 256))
    sums, counts = np.array([(run.sum(), len(run)) for run in runs]).T
    drawn = np.random.default_rng(0).integers(len(runs), size=(2000, len(runs)))
    tail = (1 - CONFIDENCE) / 2
    low, high = np.quantile(sums[drawn].sum(1) / counts[drawn].sum(1), [tail, 1 - tail])
    return Estimate(float(values.mean()), float(low), float(high))
