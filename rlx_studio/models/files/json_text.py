"""JSON files as people edit them: strict JSON, or else JSON5. A fault names its line."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import Any, NamedTuple

import json5

from rlx_studio.errors import StudioError
from rlx_studio.limits import NESTING

_TOKENS = re.compile(r'("(?:[^"\\\n]++|\\.)*+"?)(\s*+:)?|[{}]|(?://|#).*+|/\*[\s\S]*?(?:\*/|\Z)')
"""Strings, with the colon of a key; braces; comments. No parser says where a key stands."""

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_DEPTH_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")


class _Key(NamedTuple):
    path: str
    """With the keys that lead to it, between dots."""
    holder: int
    """Where its object starts."""
    start: int


def parse_json(text: str, origin: object) -> Any:
    def unambiguous(members: Iterable[tuple[str, Any]]) -> dict[str, Any]:
        values = dict(pairs := list(members))
        for key, value in pairs if len(values) < len(pairs) else ():
            if value is not values[key] and value != values[key]:
                place = _place_of_repeat(text, key)
                raise StudioError(f"{origin}: {key} is given twice, with different values{place}")
        return values

    _check_nesting(text, origin)
    try:
        try:
            return json.loads(text, object_pairs_hook=unambiguous)
        except json.JSONDecodeError as error:
            if not text.startswith(tuple("/#,]}"), error.pos):  # A comment or a trailing comma.
                raise
        text = _TOKENS.sub(lambda x: f"//{x[0]}" if x[0].startswith("#") else x[0], text)
        value, fault, at = json5.parse(text, object_pairs_hook=unambiguous)
        if fault:
            raise json.JSONDecodeError(f"Unexpected {text[at : at + 1]!r}", text, at)
        return json.loads(json.dumps(value))  # This joins escaped surrogate pairs; json5 does not.
    except json.JSONDecodeError as error:
        cut_short = error.pos >= len(text) or error.msg.startswith("Unterminated")
        reason = error.msg.removesuffix(" at")
        fault = "is truncated" if cut_short else f"is not valid JSON: {reason}"
        raise StudioError(f"{origin} {fault} (line {error.lineno}, column {error.colno})") from None
    except (ValueError, RecursionError) as error:
        raise StudioError(f"{origin} is not valid JSON: {error}") from None


def place_of(text: str, path: str) -> str:
    """How a message ends if it concerns this key, in any letter case; empty if there is none."""
    found = (key.start for key in _keys(text) if key.path.lower() == path.lower())
    return _place(text, next(found, None))


def _place_of_repeat(text: str, name: str) -> str:
    holders = set[int]()
    for key in _keys(text):
        if f".{key.path}".endswith(f".{name}"):
            if key.holder in holders:
                return _place(text, key.start)
            holders.add(key.holder)
    return ""


def _place(text: str, offset: int | None) -> str:
    if offset is None:
        return ""
    line = text.count("\n", 0, offset) + 1
    return f" (line {line})"


def _keys(text: str) -> Iterator[_Key]:
    holders, path = [("", 0)], ""
    for token in _TOKENS.finditer(text):
        if token[0] == "{":
            holders.append((path and f"{path}.", token.start()))
        elif token[0] == "}" and holders[1:]:
            path = holders.pop()[0].removesuffix(".")
        elif token[2]:
            prefix, holder = holders[-1]
            path = prefix + token[1][1:-1]
            yield _Key(path, holder, token.start())


def _check_nesting(text: str, origin: object) -> None:
    """By the brackets outside strings, which takes a small part of the time that parsing does.

    Each becomes a signed byte, 1 or -1, so their running sum is the depth.
    """
    data = text.encode().replace(rb"\\", b"").replace(rb"\"", b"")
    parts = data.translate(_DEPTH_STEPS, _NOT_STRUCTURE).replace(b'""', b"").split(b'"')
    if NESTING.most + 1 in accumulate(memoryview(b"".join(parts[::2])).cast("b")):
        raise NESTING.refusal(origin)
