"""Each kind of kernel, at shapes that fill its tiles and at shapes that fit none."""

import math
from collections.abc import Iterator
from itertools import starmap

import numpy as np

from rlx_studio.ir.arithmetic import MAX_UNROUNDED_ROWS
from rlx_studio.ir.blocks import GatedDeltaNet, Linear, SwiGLU
from rlx_studio.ir.composites import Attention, LayerNorm, RmsNorm, Softmax
from rlx_studio.ir.leaves import Position
from rlx_studio.ir.primitives import Gather, TopK
from rlx_studio.ir.spatial import Conv, Pool
from rlx_studio.lab.catalog import EXEMPLAR, find_model
from rlx_studio.lab.selftest.case import CaseBuilder, SelfTestCase, Tolerance
from rlx_studio.lab.trial import Trial

_MATMULS = [(1, 1, 1), (1, 37, 99), (3, 64, 4500), (67, 131, 70), (128, 64, 1024), (900, 1030, 36)]
_ROWS = [(1, 1), (7, 39), (2, 5001)]
_ATTENTIONS = [(1, 0, 8, 6), (1, 700, 1024, 64), (37, 5, 64, 13), (130, 0, 130, 64)]
"""Queries, cached tokens, the cache's capacity, and a head's width."""

_EXEMPLARS = {
    "QkvHeadEpilogue": "stages chained in one workgroup",
    "MoeTokenSort": "experts over sorted tokens",
    "MoeDownCombine": "experts for one token",
    "KvCacheQuant": "an int8 cache",
    "Sampling": "drawing a token",
}


def kernel_checks() -> Iterator[SelfTestCase]:
    yield from (*product_checks(), *_rows(), *_scans(), *_hard_values())
    yield from starmap(exemplar_check, _EXEMPLARS.items())


def product_checks(many_rows: bool = False) -> Iterator[SelfTestCase]:
    """Matmuls, convolution and attention: if asked, only those that an arithmetic rounds."""
    least = MAX_UNROUNDED_ROWS + 1 if many_rows else 1
    yield from (*_matmuls(least), *_attentions(least), *_masked_rows(least))


def _matmuls(least: int) -> Iterator[SelfTestCase]:
    for m, n, k in (x for x in _MATMULS if x[0] >= least):
        draft = CaseBuilder()
        y = draft.random(m, k).apply(Linear(), draft.weight(n, k), draft.weight(n))
        yield SelfTestCase(f"matmul of {m}×{k} by {k}×{n}", draft.trial(y))
    for rows in (x for x in (1, 21) if x >= least):
        draft = CaseBuilder()
        weights = draft.weight(45, 24), draft.weight(45, 24), draft.weight(24, 45)
        y = draft.random(rows, 24).apply(SwiGLU(), *weights)
        yield SelfTestCase(f"paired matmuls of {rows}×24", draft.trial(y))
    draft = CaseBuilder()
    y = draft.random(2, 4, 9, 7).apply(Conv((2, 1), ((1, 2), (1, 0))), draft.weight(10, 4, 3, 2))
    pooled = y.apply(Pool("max", (3, 3), (2, 2), ((1, 1), (1, 1))))
    yield SelfTestCase("convolution and pooling", draft.trial(pooled))


def _rows() -> Iterator[SelfTestCase]:
    for rows, width in _ROWS:
        draft = CaseBuilder()
        x, gain = draft.random(rows, width), draft.weight(width)
        outputs = {
            "rms_norm": x.apply(RmsNorm(0.01), gain),
            "layer_norm": x.apply(LayerNorm(0.01), gain, draft.weight(width)),
            "softmax": x.apply(Softmax()),
            "top_k": x.apply(TopK(min(3, width))),
        }
        yield SelfTestCase(f"reductions of {rows}×{width}", draft.trial(outputs))


def _attentions(least: int) -> Iterator[SelfTestCase]:
    for queries, past, keys, depth in (x for x in _ATTENTIONS if x[0] >= least):
        draft = CaseBuilder()
        q = draft.random(1, queries, 4, depth)
        k, v = (draft.random(1, keys, 2, depth) for _ in "kv")
        y = q.apply(Attention(depth**-0.5, causal=True), k, v, draft.add(Position()))
        yield SelfTestCase(
            f"attention of {queries} over {past + queries} keys", draft.trial(y, past)
        )


def _scans() -> Iterator[SelfTestCase]:
    draft = CaseBuilder()
    q, k, v, g, beta = (draft.random(2, 5, 2, *width) for width in ([40], [40], [5], [], []))
    y = q.apply(GatedDeltaNet(), k * 0.1, v, g * 0.1, beta)
    yield SelfTestCase("the delta rule", draft.trial(y))


def exemplar_check(name: str, title: str) -> SelfTestCase:
    model = find_model(EXEMPLAR + name, random_weights=False)
    step = model.workload()
    trial = Trial(None, model.graph(step), model.example_inputs(step), step.past)
    return SelfTestCase(title, trial, model.profile(step))


def _masked_rows(least: int) -> Iterator[SelfTestCase]:
    """The first head sees no key, and the second none of its first half."""
    cases = (5, 9, float(np.finfo(np.float32).min)), (1, 512, -np.inf)
    for queries, keys, floor in (x for x in cases if x[0] >= least):
        draft = CaseBuilder()
        bias = np.zeros((1, 2, queries, keys), np.float32)
        bias[:, 0], bias[:, 1, :, : keys // 2] = floor, floor
        q, k, v = (draft.random(1, length, 2, 8) for length in (queries, keys, keys))
        y = q.apply(Attention(0.3, mask="bias"), k, v, draft.given(bias))
        yield SelfTestCase(
            f"attention masked by {floor:.2g}", draft.trial(y), finite=math.isfinite(floor)
        )


def _hard_values() -> Iterator[SelfTestCase]:
    largest, exactly = float(np.finfo(np.float32).max), Tolerance(0, 0)
    draft = CaseBuilder()
    ids = draft.given(np.array([-1, 0, 4, 5, 2**31 - 1], np.int32))
    y = draft.weight(5, 6).apply(Gather(), ids)
    yield SelfTestCase("ids out of range", draft.trial(y), tolerance=exactly)

    draft = CaseBuilder()
    words = np.array([[-(2**31)], [2**31 - 99]]) + draft.rng.integers(99, size=(2, 1301))
    x = draft.given(words.astype(np.int32))
    outputs = {"sum": x.reduce("sum"), "max": x.reduce("max"), "top_k": x.apply(TopK(3))}
    yield SelfTestCase("rows of integers", draft.trial(outputs), tolerance=exactly)

    for finite, ends in ((True, [largest, 7.038531e-26, 0.1]), (False, [np.inf, largest, np.nan])):
        suffix, draft = "" if finite else ", not finite", CaseBuilder()
        values = [*ends, *(-x for x in ends)]
        y = draft.concat([draft.constant(x).reshape(1) for x in values], axis=0)
        yield SelfTestCase(f"constants{suffix}", draft.trial(y), tolerance=exactly, finite=finite)

        draft = CaseBuilder()
        rows = np.full((len(values), 41), -ends[0], np.float32)
        rows[:, 5], rows[:, 38] = -largest if finite else -np.inf, values
        x = draft.given(rows)
        outputs = {"max": x.reduce("max"), "top_k": x.apply(TopK(3))}
        yield SelfTestCase(
            f"extremes{suffix}", draft.trial(outputs), tolerance=exactly, finite=finite
        )
