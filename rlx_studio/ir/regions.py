"""Regions: the runs of nodes, or of launches, under one top-level scope.

A model's layers are its top-level scopes `layer0` to `layerN`, and then those in each of the
other `STACKS`, which count from 0 again. No other module reads that from a scope's text.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

STACKS = ("", "backbone", "encoder", "decoder")
"""The scopes that hold layers, in the order that they run."""

_STACK_SIZE = 1 << 20
_LAYER = re.compile(rf"(?:({'|'.join(STACKS[1:])})/)?layer(\d{{1,6}})(?=/|$)")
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


@lru_cache(_SCOPE_CACHE_SIZE)
def top_scope(scope: str) -> str:
    """Its layer, or else its outermost scope."""
    return match[0] if (match := _LAYER.match(scope)) else scope.partition("/")[0]


@lru_cache(_SCOPE_CACHE_SIZE)
def layer_of(scope: str) -> int | None:
    """A number that no layer of another stack has, and that rises in the order that they run."""
    match = _LAYER.match(scope)
    return STACKS.index(match[1] or "") * _STACK_SIZE + int(match[2]) if match else None


def within_stack(layer: int) -> int:
    """The number in a layer's name."""
    return layer % _STACK_SIZE


def stack_of(layer: int) -> str:
    return STACKS[layer // _STACK_SIZE]


def in_layer(scope: str, layer: int | str) -> str:
    """The same scope, site or buffer of another layer."""
    top, number = top_scope(scope), within_stack(layer) if isinstance(layer, int) else layer
    stack, slash, _ = top.rpartition("/")
    return f"{stack}{slash}layer{number}{scope.removeprefix(top)}"


def without_layer(scope: str) -> str:
    """`encoder/self_attn`, of `encoder/layer3/self_attn`."""
    return _LAYER.sub(r"\1", scope, 1).strip("/") if _LAYER.match(scope) else scope
