"""Unknown keys and tables in a profile, with suggestions for the misspelt ones."""

import json
from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any, NamedTuple

from rlx_studio.profile.fields import FIELDS, OWN_FIELDS, plain_key

UPSTREAM_TABLES = {entry.key.rpartition(".")[0] for entry in FIELDS} | {"backend"}

_KEYS = [entry.key for entry in FIELDS]
_OWN_KEYS = {entry.key for entry in OWN_FIELDS}
_MISSPELLING = 0.75
"""How alike two names must be for one to count as a typo for the other."""


class UnknownKey(NamedTuple):
    path: tuple[str, ...]
    """The tables that lead to it, and then its name, as they are written."""
    value: Any

    @property
    def key(self) -> str:
        quoted = (json.dumps(x) if "." in x or not x.isprintable() else x for x in self.path)
        return ".".join(quoted)

    @property
    def is_typo(self) -> bool:
        """Other tools may add tables anywhere, and keys at the top, under names unlike ours."""
        if self._is_table:
            return bool(self._table_meant)
        ours = [spelling for key in _KEYS for spelling in (key, key.rpartition(".")[2])]
        return bool(self._parent or get_close_matches(self._name, ours, cutoff=_MISSPELLING))

    @property
    def warning(self) -> str | None:
        """None for a table at the top that is plainly another tool's."""
        if not self._is_table:
            what, meant = "key", self._key_meant
        elif self._parent or self._table_meant or self._name in ("metal", "cpu"):
            what, meant = "table", self._table_meant
        else:
            return None
        return f"upstream has no such {what}" + (f"; did you mean {meant}?" if meant else "")

    @property
    def _name(self) -> str:
        return plain_key(self.path[-1])

    @property
    def _parent(self) -> str:
        return plain_key(".".join(self.path[:-1]))

    @property
    def _is_table(self) -> bool:
        members = self.value if isinstance(self.value, list) and self.value else [self.value]
        return all(isinstance(member, dict) for member in members)

    @property
    def _table_meant(self) -> str | None:
        members = self.value if isinstance(self.value, dict) and not self._parent else ()
        if any(f"{self._name}.{plain_key(key)}" in _OWN_KEYS for key in members):
            return f"studio.{self._name}"
        tables = (table.rpartition(".") for table in ("studio", *UPSTREAM_TABLES))
        siblings = [table for parent, _, table in tables if parent == self._parent]
        return next(iter(get_close_matches(self._name, siblings, 1, _MISSPELLING)), None)

    @property
    def _key_meant(self) -> str | None:
        """Of keys with one name, that in the same table."""
        by_place = sorted(_KEYS, key=lambda key: key.startswith(f"{self._parent}."))
        keys = {spelling: key for key in by_place for spelling in (key, key.rpartition(".")[2])}
        return next((keys[match] for match in get_close_matches(self._name, keys, 1)), None)


def unknown_keys_in(table: dict[str, Any], parents: tuple[str, ...] = ()) -> Iterator[UnknownKey]:
    for name, value in table.items():
        path = (*parents, name)
        key = plain_key(".".join(path))
        if key in UPSTREAM_TABLES:
            yield from unknown_keys_in(value, path) if isinstance(value, dict) else ()
        elif key != "studio" and key not in _KEYS:
            yield UnknownKey(path, value)
