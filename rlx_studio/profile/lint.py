"""Profile lint: the keys and values that upstream RLX would silently reject or ignore."""

import json
import tomllib
from collections.abc import Iterator
from enum import StrEnum
from typing import Any, NamedTuple

from rlx_studio.errors import StudioError
from rlx_studio.profile.fields import FIELDS, OWN_FIELDS, Field, plain_key
from rlx_studio.profile.reader import read_profile
from rlx_studio.profile.unknown_keys import UPSTREAM_TABLES, UnknownKey

_FIELDS = {field.key: field for field in FIELDS}
_WHOLE_TABLES = ("backend.metal", "backend.cpu")
"""Upstream has no defaults for the keys of these."""


class FindingKind(StrEnum):
    REJECTED = "rejected"
    """Upstream fails to parse the file, and its loaders then use a preset without a word."""
    IGNORED = "ignored"
    """Upstream parses the file, and this part of it has no effect."""
    REFUSED = "refused"
    """Studio cannot tell what the file means."""
    NOTE = "note"


class LintFinding(NamedTuple):
    kind: FindingKind
    key: str
    """Empty for the file as a whole."""
    message: str


def lint(text: str) -> list[LintFinding]:
    text = text.removeprefix("\N{BYTE ORDER MARK}")
    try:
        document = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        findings = [LintFinding(FindingKind.REJECTED, "", f"not valid TOML 1.0: {error}")]
    else:
        findings = list(_table(document, ()))
    try:
        settings = read_profile(text).settings
    except StudioError as error:
        return [*findings, LintFinding(FindingKind.REFUSED, "", str(error))]
    for field in OWN_FIELDS:
        if settings.get(field.key, field.default) != field.default:
            message = "works in Studio only, so upstream's outputs will differ"
            findings.append(LintFinding(FindingKind.NOTE, f"studio.{field.key}", message))
    return findings


def _table(table: dict[str, Any], parents: tuple[str, ...]) -> Iterator[LintFinding]:
    for name, value in table.items():
        entry = UnknownKey((*parents, name), value)
        key = entry.key
        if key in _FIELDS:
            yield from _value(_FIELDS[key], value)
        elif key in UPSTREAM_TABLES and isinstance(value, dict):
            yield from _table(value, entry.path)
        elif key in UPSTREAM_TABLES:
            yield LintFinding(FindingKind.REJECTED, key, f"must be a table, not {_written(value)}")
        elif plain_key(key) != "studio":
            kind = FindingKind.IGNORED if entry.warning else FindingKind.NOTE
            yield LintFinding(
                kind, key, entry.warning or "another tool's table, which an export keeps"
            )
    if (path := ".".join(parents)) in _WHOLE_TABLES:
        prefix = f"{path}."
        for key in _FIELDS:
            if key.startswith(prefix) and key.removeprefix(prefix) not in table:
                yield LintFinding(
                    FindingKind.REJECTED, key, f"is missing, and [{path}] needs all its keys"
                )


def _value(field: Field, value: object) -> Iterator[LintFinding]:
    *others, last = choices = [_written(choice) for choice in field.choices]
    if not isinstance(value, bool | str) or _written(value) not in choices:
        message = f"must be {', '.join(others)} or {last}, not {_written(value)}"
        yield LintFinding(FindingKind.REJECTED, field.key, message)


def _written(value: object) -> str:
    return "a table" if isinstance(value, dict) else json.dumps(value, default=str)
