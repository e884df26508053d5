"""GGUF tokenizers, converted from a file's metadata to the tokenizer.json format."""

import re
from typing import Any, NamedTuple

from gguf import TokenType

from rlx_studio.errors import StudioError
from rlx_studio.models.files.config import Config
from rlx_studio.models.files.tokenizer import Encoding, Tokenizer, build_tokenizer

JsonObject = dict[str, Any]

_KEY = "tokenizer.ggml."
_TURN_ENDS = {
    "<|endoftext|>",
    "<|end_of_text|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|im_end|>",
    "<|end|>",
    "<end_of_turn>",
}
"""A file often names one stop token where its model has several."""
_KEEP_SPACE_IN_PHI3 = "<unk>", "<s>", "<|endoftext|>"


class _Splitting(NamedTuple):
    patterns: tuple[str, ...]
    """Each cuts the pieces that the one before it left."""
    whole_words: bool = False
    """Whether a word that is in the vocabulary skips the merges."""
    composed: bool = False
    """Whether text is put in Unicode's composed form first."""
    bos: bool = False
    """Whether a text starts with BOS, if the file does not say."""


_APOSTROPHE = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_MARKS = r" ?[^\s\p{L}\p{N}]+[\r\n]*"
_PATH_MARKS = r" ?[^\s\p{L}\p{N}]+[\r\n/]*"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CASED = f"{_LEAD}{_UPPER}*{_LOWER}+", f"{_LEAD}{_UPPER}+{_LOWER}*"

_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_LLAMA3 = "|".join([_APOSTROPHE, _LEAD + r"\p{L}+", r"\p{N}{1,3}", _MARKS, _SPACES])
_QWEN2 = "|".join([_APOSTROPHE, _LEAD + r"\p{L}+", r"\p{N}", _MARKS, _SPACES])
_QWEN35 = "|".join(
    [_APOSTROPHE, _LEAD + r"[\p{L}\p{M}]+", r"\p{N}", r" ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*", _SPACES]
)
_TEKKEN = "|".join([*_CASED, r"\p{N}", _PATH_MARKS, _SPACES])
_GPT4O = "|".join([*(f"{x}{_APOSTROPHE}?" for x in _CASED), r"\p{N}{1,3}", _PATH_MARKS, _SPACES])
_DEEPSEEK3 = (
    r"\p{N}{1,3}",
    "[\u4e00-\u9fa5\u3040-\u30ff]+",
    r"[!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|"
    + _SPACES,
)

_SPLITTINGS = {
    "gpt-2": _Splitting((_GPT2,)),
    "smollm": _Splitting((r"\p{N}", _GPT2)),
    "llama-bpe": _Splitting((_LLAMA3,), whole_words=True, bos=True),
    "dbrx": _Splitting((_LLAMA3,)),
    "smaug-bpe": _Splitting((_LLAMA3,)),
    "qwen2": _Splitting((_QWEN2,), composed=True),
    "deepseek-r1-qwen": _Splitting((_QWEN2,), composed=True),
    "qwen35": _Splitting((_QWEN35,), composed=True),
    "tekken": _Splitting((_TEKKEN,), whole_words=True, bos=True),
    "gpt-4o": _Splitting((_GPT4O,)),
    "deepseek-v3": _Splitting(_DEEPSEEK3),
}
"""By `tokenizer.ggml.pre`. A file holds only this name, never the patterns."""


class _Swallowing:
    """Drops ASCII white space after some tokens. The library's `rstrip` would drop Unicode's."""

    def __init__(self, inner: Tokenizer, tokens: list[str]) -> None:
        self._inner = inner
        self._spaced = re.compile(rf"({'|'.join(map(re.escape, tokens))})\s+", re.ASCII)

    def encode(self, text: str, /, *, add_special_tokens: bool = True) -> Encoding:
        tight = self._spaced.sub(r"\1", text)
        return self._inner.encode(tight, add_special_tokens=add_special_tokens)

    def decode(self, ids: list[int], /) -> str:
        return self._inner.decode(ids)


class Vocabulary:
    def __init__(self, metadata: Config) -> None:
        self._metadata = metadata
        self._tokens = metadata.items(f"{_KEY}tokens", str)

    def named(self, role: str) -> str | None:
        """The text of the token that has a role such as `bos`."""
        found = self._id(role)
        return None if found is None else self._tokens[found]

    def stop_tokens(self) -> frozenset[int]:
        named = {self._id(role) for role in ("eos", "eot", "eom")}
        ends = {index for index, token in enumerate(self._tokens) if token in _TURN_ENDS}
        return frozenset(index for index in named | ends if index is not None)

    def tokenizer(self) -> Tokenizer | None:
        if not self._tokens:
            return None
        kinds = {"gpt2": self._byte_level, "llama": self._sentence_piece}
        description = self._metadata.choice(f"{_KEY}model", kinds)()
        added = self._added_tokens()
        description |= {"version": "1.0", "added_tokens": added}
        tokenizer = build_tokenizer(description, self._metadata.origin)
        # No key says that Phi-3's tokens swallow the space after them; llama.cpp goes by the name.
        name = "".join(self._metadata.items("general.name", str))
        swallowing = [x["content"] for x in added if x["content"] not in _KEEP_SPACE_IN_PHI3]
        if swallowing and re.search("phi-?3", name, re.IGNORECASE):
            return _Swallowing(tokenizer, swallowing)
        return tokenizer

    def _byte_level(self) -> JsonObject:
        splitting = self._metadata.choice(f"{_KEY}pre", _SPLITTINGS)
        merges = self._metadata.items(f"{_KEY}merges", str)
        to_bytes = {
            "type": "ByteLevel",
            "add_prefix_space": False,
            "trim_offsets": False,
            "use_regex": False,
        }
        splits = [
            {"type": "Split", "pattern": {"Regex": x}, "behavior": "Isolated", "invert": False}
            for x in splitting.patterns
        ]
        return {
            "normalizer": {"type": "NFC"} if splitting.composed else None,
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*splits, to_bytes]},
            "model": self._bpe(merges, ignore_merges=splitting.whole_words),
            "post_processor": self._framing(bos_by_default=splitting.bos),
            "decoder": to_bytes,
        }

    def _sentence_piece(self) -> JsonObject:
        """Any two pieces merge if they spell a third, and the best-scoring result goes first."""
        pieces = zip(self._tokens, self._each("scores", float), self._types(), strict=True)
        scores = {token: score for token, score, kind in pieces if kind == TokenType.NORMAL}
        merges = [
            (token[:cut], token[cut:])
            for token in sorted(scores, key=lambda token: -scores[token])
            for cut in range(1, len(token))
            if token[:cut] in scores and token[cut:] in scores
        ]
        normalizers: list[JsonObject] = [_replace(" ", "▁")]
        decoders: list[JsonObject] = [
            _replace("▁", " "),
            {"type": "ByteFallback"},
            {"type": "Fuse"},
        ]
        if self._metadata.flag(f"{_KEY}add_space_prefix", True):
            normalizers.insert(0, {"type": "Prepend", "prepend": "▁"})
            decoders.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
        return {
            "normalizer": {"type": "Sequence", "normalizers": normalizers},
            "model": self._bpe(merges, byte_fallback=True, unk_token=self.named("unknown")),
            "post_processor": self._framing(bos_by_default=True),
            "decoder": {"type": "Sequence", "decoders": decoders},
        }

    def _bpe(self, merges: list[Any], **options: object) -> JsonObject:
        ids = {token: index for index, token in enumerate(self._tokens)}
        return {"type": "BPE", "vocab": ids, "merges": merges, **options}

    def _added_tokens(self) -> list[JsonObject]:
        """Tokens that are matched in the raw text, before anything cuts it up."""
        plain = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
        return [
            {"id": index, "content": token, "special": kind != TokenType.USER_DEFINED, **plain}
            for index, (token, kind) in enumerate(zip(self._tokens, self._types(), strict=True))
            if kind in (TokenType.CONTROL, TokenType.UNKNOWN, TokenType.USER_DEFINED)
        ]

    def _framing(self, bos_by_default: bool) -> JsonObject | None:
        """Puts BOS before a text and EOS after it, where the file asks for them."""
        template: list[JsonObject] = [{"Sequence": {"id": "A", "type_id": 0}}]
        special = {}
        for role, default, place in (("bos", bos_by_default, 0), ("eos", False, 2)):
            token = self.named(role)
            if token and self._metadata.flag(f"{_KEY}add_{role}_token", default):
                template.insert(place, {"SpecialToken": {"id": token, "type_id": 0}})
                special[token] = {"id": token, "ids": [self._id(role)], "tokens": [token]}
        pair = [*template, {"Sequence": {"id": "B", "type_id": 1}}]
        framing = {"single": template, "pair": pair, "special_tokens": special}
        return {"type": "TemplateProcessing", **framing} if special else None

    def _types(self) -> list[int]:
        return self._each("token_type", int, TokenType.NORMAL)

    def _each(self, key: str, kind: type[Any], default: int = 0) -> list[Any]:
        """A list with an item for each token."""
        items = self._metadata.items(_KEY + key, kind) or [default] * len(self._tokens)
        if len(items) != len(self._tokens):
            raise StudioError(
                f"{self._metadata.origin}: {_KEY}{key} has {len(items)} items "
                f"for {len(self._tokens)} tokens"
            )
        return items

    def _id(self, role: str) -> int | None:
        key = f"{_KEY}{role}_token_id"
        found = next(iter(self._metadata.items(key, int)), None)
        if found is not None and self._tokens and not 0 <= found < len(self._tokens):
            raise self._metadata.refusal(key, f"there are {len(self._tokens)} tokens")
        return found


def _replace(old: str, new: str) -> JsonObject:
    return {"type": "Replace", "pattern": {"String": old}, "content": new}
