"""A user's text, and the windows of tokens that a model is judged on."""

import hashlib
import math
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rlx_studio.errors import StudioError
from rlx_studio.files import read_text
from rlx_studio.ir.types import Array
from rlx_studio.models.model import Model

MIN_TOKENS = 32

_PASSAGE = re.compile(r".{1,65536}[^\n]{0,4096}", re.DOTALL)
"""What is tokenised at a time. A tokenizer needs hundreds of bytes for each token that it holds."""


class Text(NamedTuple):
    path: Path
    content: str

    @classmethod
    def read(cls, path: "TextSource") -> "Text":
        """A text that has been read already is returned as it is."""
        if isinstance(path, Text):
            return path
        if not (content := read_text(Path(path))).strip():
            raise StudioError(f"{path} is empty, so there is no text to judge the model on")
        return cls(Path(path), content)

    @property
    def sha256(self) -> str:
        """Of its characters, so neither a byte order mark nor the line endings count."""
        return hashlib.sha256(self.content.encode()).hexdigest()


TextSource = str | Path | Text


def require_own_weights(model: Model) -> None:
    if model.random_weights:
        raise StudioError(
            f"{model.name} has random weights, whose quality means nothing; give a checkpoint"
        )


def cut_windows(model: Model, text: Text, longest: int, fewest: int = 1) -> Array:
    """The text as `[windows, tokens]`: as few equal windows as fit `longest` and the model's
    context. Each starts with the start token, if the tokenizer writes one."""
    if not model.generates:
        raise StudioError(
            f"{model.name} is no decoder with a recipe, so give it --inputs, not a text"
        )
    require_own_weights(model)
    if (tokenizer := model.tokenizer()) is None:
        raise StudioError(f"{model.name} has no tokenizer, so it cannot read {text.path}")
    if longest < MIN_TOKENS:
        raise StudioError(f"a window must hold at least {MIN_TOKENS} tokens, not {longest}")
    passages = (
        tokenizer.encode(x[0], add_special_tokens=False) for x in _PASSAGE.finditer(text.content)
    )
    tokens = np.concatenate([np.array(x.ids, np.int32) for x in passages])
    if len(tokens) < fewest * MIN_TOKENS:
        raise StudioError(
            f"{text.path} is too short to judge: it has {len(tokens)} of the"
            f" {fewest * MIN_TOKENS} tokens that are needed"
        )
    model.bind({"input_ids": tokens.max().reshape(1, 1)})  # Refuses an id past the vocabulary.
    start = [x for x in tokenizer.encode(text.content[:256]).ids[:1] if x != tokens[0]]
    room = min(longest, model.context_length or longest) - len(start)
    count = max(fewest, math.ceil(len(tokens) / room))
    windows = tokens[: len(tokens) // count * count].reshape(count, -1)
    return np.hstack([np.full((count, len(start)), start, np.int32), windows])


def spread(count: int, wanted: int) -> list[int]:
    """Up to `wanted` of `count` places, evenly apart."""
    wanted = min(max(wanted, 1), count)
    return [place * count // wanted for place in range(wanted)]
