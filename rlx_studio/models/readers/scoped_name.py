"""The scope and role that a reader gives to an imported node."""

from typing import NamedTuple


class ScopedName(NamedTuple):
    scope: str
    name: str
