"""Regions: the runs of nodes, or of launches, under one top-level scope.

A model's layers are its top-level scopes `layer0` to `layerN`. No other module reads that from a
scope's text.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

_LAYER = re.compile(r"layer(\d+)(?=/|$)")
_SCOPE_CACHE_SIZE = 1 << 14


class Region(NamedTuple):
    scope: str
    layer: int | None
    span: range
    """The ids of its nodes, or the indices of its launches."""


def find_regions(scopes: Iterable[str]) -> tuple[Region, ...]:
    regions, start = [], 0
    for scope, run in groupby(map(top_scope, scopes)):
        span = range(start, start := start + len(list(run)))
        regions.append(Region(scope, layer_of(scope), span))
    return tuple(regions)


def top_scope(scope: str) -> str:
    return scope.partition("/")[0]


@lru_cache(_SCOPE_CACHE_SIZE)
def layer_of(scope: str) -> int | None:
    match = _LAYER.match(scope)
    return int(match[1]) if match else None


def in_layer(scope: str, layer: int | str) -> str:
    """The same scope, site or buffer of another layer."""
    _, slash, inner = scope.partition("/")
    return f"layer{layer}{slash}{inner}"
