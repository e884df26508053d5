"""What upstream RLX would make of a profile's text. It is stricter than Studio, and silent."""

import json
import tomllib
from collections.abc import Iterator
from difflib import get_close_matches
from enum import StrEnum
from typing import Any, NamedTuple

from rlx_studio.errors import StudioError
from rlx_studio.profile.compile_profile import CompileProfile
from rlx_studio.profile.fields import FIELDS, OWN_FIELDS, Field, plain_key
from rlx_studio.profile.reader import UPSTREAM_TABLES, misspelt_table

_FIELDS = {field.key: field for field in FIELDS}
_WHOLE_TABLES = ("backend.metal", "backend.cpu")
"""Upstream has no defaults for the keys of these."""


class Kind(StrEnum):
    REJECTED = "rejected"
    """Upstream fails to parse the file, and its loaders then use a preset without a word."""
    IGNORED = "ignored"
    """Upstream parses the file, and this part of it has no effect."""
    REFUSED = "refused"
    """Studio cannot tell what the file means."""
    NOTE = "note"


class Finding(NamedTuple):
    kind: Kind
    key: str
    """Empty for the file as a whole."""
    message: str


def lint(text: str) -> list[Finding]:
    try:
        document = tomllib.loads(text.removeprefix("\N{BYTE ORDER MARK}"))
    except (ValueError, RecursionError) as error:
        findings = [Finding(Kind.REJECTED, "", f"not valid TOML 1.0: {error}")]
    else:
        findings = list(_table(document, ""))
    try:
        profile = CompileProfile.from_toml_str(text)
    except StudioError as error:
        return [*findings, Finding(Kind.REFUSED, "", str(error))]
    for field in OWN_FIELDS:
        if profile.get(field.key) != field.default:
            message = "works in Studio only, so upstream's outputs will differ"
            findings.append(Finding(Kind.NOTE, f"studio.{field.key}", message))
    return findings


def _table(table: dict[str, Any], path: str) -> Iterator[Finding]:
    prefix = f"{path}." if path else ""
    for name, value in table.items():
        key = prefix + (json.dumps(name) if "." in name or not name.isprintable() else name)
        if key in _FIELDS:
            yield from _value(_FIELDS[key], value)
        elif key in UPSTREAM_TABLES and isinstance(value, dict):
            yield from _table(value, key)
        elif key in UPSTREAM_TABLES:
            yield Finding(Kind.REJECTED, key, f"must be a table, not {_written(value)}")
        elif plain_key(key) != "studio":
            yield _stranger(key, value, path)
    if path in _WHOLE_TABLES:
        for key in _FIELDS:
            if key.startswith(prefix) and key.removeprefix(prefix) not in table:
                yield Finding(Kind.REJECTED, key, f"is missing, and [{path}] needs all its keys")


def _value(field: Field, value: object) -> Iterator[Finding]:
    *others, last = choices = [_written(choice) for choice in field.choices]
    if not isinstance(value, bool | str) or _written(value) not in choices:
        message = f"must be {', '.join(others)} or {last}, not {_written(value)}"
        yield Finding(Kind.REJECTED, field.key, message)


def _stranger(key: str, value: object, path: str) -> Finding:
    """A table at the top, under a name unlike ours, is plainly another tool's."""
    name = plain_key(key.removeprefix(f"{path}."))
    members = value if isinstance(value, list) and value else [value]
    if all(isinstance(member, dict) for member in members):
        what, meant = "table", misspelt_table(name, path)
        if not path and not meant and name not in ("metal", "cpu"):
            return Finding(Kind.NOTE, key, "another tool's table, which an export keeps")
    else:
        what, meant = "key", _nearest_key(name, path)
    advice = f"; did you mean {meant}?" if meant else ""
    return Finding(Kind.IGNORED, key, f"upstream has no such {what}{advice}")


def _nearest_key(name: str, path: str) -> str | None:
    """Of keys with one name, that in the same table."""
    by_place = sorted(_FIELDS, key=lambda key: key.startswith(f"{path}."))
    keys = {spelling: key for key in by_place for spelling in (key, key.rpartition(".")[2])}
    return next((keys[match] for match in get_close_matches(name, keys, 1)), None)


def _written(value: object) -> str:
    return "a table" if isinstance(value, dict) else json.dumps(value, default=str)
