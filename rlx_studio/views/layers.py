"""A model's layers are its top-level scopes `layer0` to `layerN`."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import groupby, pairwise

_LAYER = re.compile(r"layer(\d+)(?=/|$)")
_MENTION = re.compile(r"(layers?[._]?)(\d+)")
_NAME_CACHE_SIZE = 1 << 14


@lru_cache(_NAME_CACHE_SIZE)
def layer_of(scope: str) -> int | None:
    match = _LAYER.match(scope)
    return int(match[1]) if match else None


@lru_cache(_NAME_CACHE_SIZE)
def in_any_layer(text: str) -> str:
    """With each layer's number starred, so that it reads the same for every layer."""
    return _MENTION.sub(r"\1*", text)


def within_its_layer(name: str) -> str:
    """`in_any_layer`, less the layer's own scope."""
    return in_any_layer(name).removeprefix("layer*/")


def spanning(scopes: Iterable[str]) -> str:
    """One name for the same scope of several layers, such as `layer0-2,5/mlp`."""
    scopes = list(scopes)
    layers = sorted({layer for scope in scopes if (layer := layer_of(scope)) is not None})
    return _LAYER.sub(f"layer{listed(layers)}", scopes[0], count=1)


def listed(layers: Sequence[int]) -> str:
    """Rising numbers as `0-2,5`; many that recur at one distance as `0-2,4-6,…,20-22`."""
    spans = [
        [layer for _, layer in run]
        for _, run in groupby(enumerate(layers), key=lambda pair: pair[1] - pair[0])
    ]
    names = [f"{span[0]}-{span[-1]}" if span[1:] else str(span[0]) for span in spans]
    regular = len({(b[0] - a[0], len(a), len(b)) for a, b in pairwise(spans)}) == 1
    return ",".join([*names[:2], "…", names[-1]] if regular and names[3:] else names)
