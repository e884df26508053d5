"""The profile writer: TOML that upstream accepts, keeping the original's comments."""

import tomllib
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import reduce
from operator import getitem
from typing import Any

import tomlkit

from rlx_studio.profile.adapter_sets import ANY_ADAPTER, AdapterSet
from rlx_studio.profile.fields import FieldValue
from rlx_studio.profile.reader import FORMAT
from rlx_studio.profile.registry import letters
from rlx_studio.profile.switches import Switch
from rlx_studio.profile.unknown_keys import unknown_keys_in

_Tree = dict[str, Any]


def write_profile(
    settings: Mapping[str, FieldValue],
    sets: Mapping[str, AdapterSet],
    experiments: _Tree,
    original: str,
    tables: _Tree,
) -> str:
    """`tables` are further ones for `[studio]`; an empty one is left out."""
    wanted: _Tree = {}
    for key, value in settings.items():
        _put(wanted, key.split("."), str(value) if isinstance(value, str) else value)
    wanted["studio"] = {"format": FORMAT, "classes": {}, **wanted.pop("studio", {})}
    wanted["studio"] |= _tables(sets[ANY_ADAPTER])
    for kind in sorted(sets.keys() - {ANY_ADAPTER}):
        _put(wanted["studio"], ["adapters", kind], _tables(sets[kind]))
    shaders = {x: tomlkit.string(y, multiline=True) for x, y in experiments["kernels"].items()}
    wanted["studio"] |= {x: y for x, y in (experiments | {"kernels": shaders}).items() if y}
    wanted["studio"] |= {name: _laid_out(table) for name, table in tables.items() if table}

    # A header added among dotted keys captures those after it, where an inline table does not.
    for new_table in (dict, _inline_table):
        document = tomlkit.parse(original)
        typos = _take_typos(document)
        _update(document, wanted, new_table)
        _prune(document["studio"], wanted["studio"])
        with suppress(tomllib.TOMLDecodeError):
            text = document.as_string()
            if _values(tomllib.loads(text)) == _values(document.unwrap()):
                return text + typos
    # The layout needs TOML 1.1, which upstream rejects. Only the data can be kept.
    return tomlkit.dumps(document.unwrap()) + typos


def _tables(adapter_set: AdapterSet) -> _Tree:
    tables: _Tree = {"classes": {}}
    for switch, on in adapter_set.switches:
        _put(tables, _path(switch), on)
    for key, schedule in adapter_set.schedules:
        _put(tables, ["schedules", key], dict(schedule))
    if adapter_set.evidence:
        tables["evidence"] = adapter_set.evidence.to_table()
    return tables


def _laid_out(value: Any) -> Any:
    """Each item of a list gets a line of its own, unless they are numbers."""
    if isinstance(value, dict):
        return {name: _laid_out(member) for name, member in value.items()}
    if not isinstance(value, list | tuple):
        return value
    items = tomlkit.array()
    items.extend(_inline_table(x) if isinstance(x, dict) else x for x in value)
    return items.multiline(not isinstance(value[0], int | float))


def _take_typos(document: Any) -> str:
    """Remove what was meant for upstream and has no effect, and give it back as comments."""
    typos: _Tree = {}
    for entry in list(unknown_keys_in(document.unwrap())):
        if entry.is_typo:
            table = reduce(getitem, entry.path[:-1], document)
            _put(typos, list(entry.path), _take(table, entry.path[-1]))
    lines = filter(None, tomlkit.dumps(typos).split("\n"))
    comments = "".join(f"# {line}\n" for line in lines)
    return comments and f"\n# Neither upstream RLX nor Studio reads these:\n{comments}"


def _path(switch: Switch) -> list[str]:
    phase = ["phases", switch.phase] if switch.phase else []
    if switch.site:
        return [*phase, "sites", switch.class_id, switch.site]
    return [*phase, "classes", switch.class_id]


def _put(tree: _Tree, path: list[str], value: object) -> None:
    for name in path[:-1]:
        tree = tree.setdefault(name, {})
    tree[path[-1]] = value


def _inline_table(members: _Tree) -> object:
    table = tomlkit.inline_table()
    table.update(members)
    return table


def _update(table: Any, wanted: _Tree, new_table: Callable[[_Tree], object]) -> None:
    """Set what is `wanted`, leaving every other line and comment where it is."""
    _respell(table, wanted)
    for name, value in wanted.items():
        if not isinstance(value, dict):
            if table.get(name) != value:
                table[name] = value
        elif name in table:
            _update(table[name], value, new_table)
        else:
            table[name] = new_table(value)


def _respell(table: Any, wanted: _Tree) -> None:
    missing = {letters(name): name for name in wanted if name not in table}
    for name in [name for name in table if name not in wanted]:
        if spelling := missing.pop(letters(name), None):
            table[spelling] = _take(table, name)


def _take(table: Any, name: str) -> Any:
    with_its_comment = table.item(name) if hasattr(table, "item") else table[name]
    del table[name]
    return with_its_comment


def _prune(table: Any, wanted: _Tree) -> None:
    for name in list(table):
        if name not in wanted:
            del table[name]
        elif isinstance(wanted[name], dict):
            _prune(table[name], wanted[name])


def _values(tree: _Tree, path: tuple[str, ...] = ()) -> dict[tuple[str, ...], object]:
    """Each value by its path. Empty tables are left out, as dotted keys cannot spell them."""
    values: dict[tuple[str, ...], object] = {}
    for name, value in tree.items():
        key = (*path, name)
        values |= _values(value, key) if isinstance(value, dict) else {key: value}
    return values
