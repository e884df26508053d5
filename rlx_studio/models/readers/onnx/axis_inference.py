"""Inference of the axes that a file leaves symbolic although its weights determine them.

A guess that is wrong stops the translation at some node, whose operands then show two lengths that
should have been one. Each way of closing that gap is tried, and the one that gets furthest is kept.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import permutations

from rlx_studio.ir.types import Dims
from rlx_studio.limits import SIZE
from rlx_studio.models.readers.onnx.translation import TranslationError

Lengths = dict[str, int]

_MAX_ATTEMPTS = 200


def infer_lengths(
    guess: Lengths,
    groups: Sequence[Sequence[str]],
    failure: Callable[[Lengths], TranslationError | None],
) -> Lengths | None:
    """Lengths with which the graph builds, if any are found. A group's symbols change together."""
    error, attempts = failure(guess), 0
    while error:
        start, stuck = guess, error
        for group in filter(None, groups):
            for length in dict.fromkeys(_candidates(start[group[0]], stuck.shapes, len(group))):
                if (attempts := attempts + 1) > _MAX_ATTEMPTS:
                    return None
                candidate = start | dict.fromkeys(group, length)
                if not (outcome := failure(candidate)):
                    return candidate
                if outcome.progress > error.progress:
                    guess, error = candidate, outcome
        if error is stuck:
            return None
    return guess


def _candidates(length: int, shapes: Sequence[Dims], axes: int) -> Iterator[int]:
    """The length at fault may be the axis's own, a fraction of it, or an image's count of patches
    with or without a class token. A length of 1 would broadcast, and so proves nothing."""
    pairs = [
        (have, want)
        for ours, theirs in permutations(dict.fromkeys(shapes), 2)
        for have in ours
        for want in theirs
        if 0 < have != want > 1 and (have > 1 or length == 1)
    ]
    for have, want in sorted(pairs, key=lambda pair: pair[0] != length):
        ratios = [want / have]
        if axes > 1 and have > 1:
            ratios += [math.sqrt(want / have), math.sqrt((want - 1) / (have - 1))]
        for scaled in (length * ratio for ratio in ratios):
            if math.isclose(scaled, round(scaled)) and 1 < scaled <= SIZE.most:
                yield round(scaled)
