"""Names that stand for the same thing in several layers."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import groupby, pairwise

from rlx_studio.ir.regions import in_layer, layer_of, within_stack

_MENTION = re.compile(r"(layers?[._]?)(\d+)")
_NAME_CACHE_SIZE = 1 << 14


@lru_cache(_NAME_CACHE_SIZE)
def in_any_layer(text: str) -> str:
    """With each layer's number starred, so that it reads the same for every layer."""
    return _MENTION.sub(r"\1*", text)


def within_its_layer(name: str) -> str:
    """`in_any_layer`, less the layer's own scope."""
    return in_any_layer(name).replace("layer*/", "", 1)


def spanning(scope: str, layers: Iterable[int]) -> str:
    """One name for this scope in all these layers, such as `layer0-2,5/mlp`."""
    return scope if layer_of(scope) is None else in_layer(scope, listed(sorted(set(layers))))


def listed(layers: Sequence[int]) -> str:
    """Rising numbers as `0-2,5`; many that recur at one distance as `0-2,4-6,…,20-22`."""
    spans = [
        [within_stack(layer) for _, layer in run]
        for _, run in groupby(enumerate(layers), key=lambda pair: pair[1] - pair[0])
    ]
    names = [f"{span[0]}-{span[-1]}" if span[1:] else str(span[0]) for span in spans]
    regular = len({(b[0] - a[0], len(a), len(b)) for a, b in pairwise(spans)}) == 1
    return ",".join([*names[:2], "…", names[-1]] if regular and names[3:] else names)
