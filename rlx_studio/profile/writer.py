"""A profile as TOML that upstream accepts, written over the text that it was read from."""

from collections.abc import Mapping
from typing import Any

import tomlkit

from rlx_studio.profile.fields import Value, plain_key
from rlx_studio.profile.reader import FORMAT
from rlx_studio.profile.switches import Switch, Switches

_Tree = dict[str, Any]


def write_profile(settings: Mapping[str, Value], switches: Switches, original: str) -> str:
    wanted: _Tree = {}
    for key, value in settings.items():
        _put(wanted, key.split("."), value if isinstance(value, bool) else str(value))
    wanted["studio"] = {"format": FORMAT, "classes": {}}
    for switch, on in switches.items():
        _put(wanted["studio"], _path(switch), on)
    document = tomlkit.parse(original)
    _update(document, wanted)
    _prune(document["studio"], wanted["studio"])
    return tomlkit.dumps(document)


def _path(switch: Switch) -> list[str]:
    phase = ["phases", switch.phase] if switch.phase else []
    if switch.site:
        return [*phase, "sites", switch.class_id, switch.site]
    return [*phase, "classes", switch.class_id]


def _put(tree: _Tree, path: list[str], value: object) -> None:
    for name in path[:-1]:
        tree = tree.setdefault(name, {})
    tree[path[-1]] = value


def _update(table: Any, wanted: _Tree) -> None:
    """Set what is `wanted`, leaving every other line and comment where it is."""
    for name in list(table):
        if name not in wanted and plain_key(name) in wanted:
            table[plain_key(name)] = table.pop(name)
    for name, value in wanted.items():
        if name not in table:
            table[name] = value
        elif isinstance(value, dict):
            _update(table[name], value)
        elif table[name] != value:
            table[name] = value


def _prune(table: Any, wanted: _Tree) -> None:
    for name in list(table):
        if name not in wanted:
            del table[name]
        elif isinstance(wanted[name], dict):
            _prune(table[name], wanted[name])
