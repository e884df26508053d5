"""A model's layers are its top-level scopes `layer0` to `layerN`."""

import re
from collections.abc import Iterable
from itertools import groupby

_LAYER = re.compile(r"layer(\d+)(?=/|$)")
_MENTION = re.compile(r"(layers?[._]?)(\d+)")


def layer_of(scope: str) -> int | None:
    match = _LAYER.match(scope)
    return int(match[1]) if match else None


def in_any_layer(text: str) -> str:
    """With each layer's number starred, so that it reads the same for every layer."""
    return _MENTION.sub(r"\1*", text)


def spanning(scopes: Iterable[str]) -> str:
    """One name for the same scope of several layers, such as `layer0-2,5/mlp`."""
    scopes = list(scopes)
    layers = sorted({layer for scope in scopes if (layer := layer_of(scope)) is not None})
    spans = []
    for _, run in groupby(enumerate(layers), key=lambda pair: pair[1] - pair[0]):
        first, *rest = (layer for _, layer in run)
        spans.append(f"{first}-{rest[-1]}" if rest else str(first))
    return _LAYER.sub(f"layer{','.join(spans)}", scopes[0], count=1)
