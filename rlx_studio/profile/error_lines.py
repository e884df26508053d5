"""Line numbers for errors in a profile. No TOML library keeps the positions of keys."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from rlx_studio.errors import StudioError
from rlx_studio.profile.fields import plain_key

_PART = r"""[\w-]++|"[^"]*+"|'[^']*+'"""
_KEY = rf"\s*+(?:{_PART})\s*+(?:\.\s*+(?:{_PART})\s*+)*+"
_STATEMENT = re.compile(rf"\s*+\[++(?P<table>{_KEY})\]|(?P<key>{_KEY})=")


class BadKeyError(StudioError):
    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


@contextmanager
def at(key: str) -> Iterator[None]:
    """Lay a fault at this key, unless it has one of its own."""
    try:
        yield
    except BadKeyError:
        raise
    except StudioError as error:
        raise BadKeyError(key, str(error)) from None


@contextmanager
def naming_lines(text: str) -> Iterator[None]:
    try:
        yield
    except BadKeyError as error:
        line = _line_of(text, error.key)
        raise StudioError(f"{error} (line {line})" if line else str(error)) from None


def _line_of(text: str, key: str) -> int | None:
    """The first line that spells the key; or else the nearest that holds it, as `a = {b = 1}`."""
    wanted, table, holders = f"{plain_key(key)}.", "", dict[str, int]()
    for number, line in enumerate(text.split("\n"), start=1):
        if statement := _STATEMENT.match(line):
            parts = re.findall(_PART, statement["table"] or statement["key"])
            own = "".join(plain_key(part.strip("\"'")) + "." for part in parts)
            table, path = (own, own) if statement["table"] else (table, table + own)
            if path.startswith(wanted):
                return number
            if wanted.startswith(path):
                holders.setdefault(path, number)
    return holders.get(max(holders, key=len, default=""))
