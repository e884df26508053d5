"""Tokenizers, from either generation of the `tokenizers` package: `transformers` pins the older."""

import json
from typing import Any, Protocol

from rlx_studio.errors import StudioError


class Encoding(Protocol):
    @property
    def ids(self) -> list[int]: ...


class Tokenizer(Protocol):
    def encode(self, text: str, /, *, add_special_tokens: bool = True) -> Encoding: ...

    def decode(self, ids: list[int], /) -> str: ...


def build_tokenizer(description: dict[str, Any], origin: object) -> Tokenizer:
    """From what a tokenizer.json holds. It neither pads nor truncates."""
    import tokenizers

    try:
        text = json.dumps(description | {"padding": None, "truncation": None})
        built: Any = tokenizers.Tokenizer.from_str(text)
        ready: Tokenizer = built.compile() if hasattr(built, "compile") else built
    except Exception as error:  # The library raises nothing more specific.
        raise StudioError(f"cannot read the tokenizer in {origin}: {error}") from None
    return ready
