"""The profile reader: from TOML to settings, switches, schedules and evidence.

Upstream ignores a key that it does not know. Here such a key is set aside, to be warned of. Within
`[studio]` it is an error.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import tomli

from rlx_studio.errors import StudioError, unknown
from rlx_studio.ir.target import Schedule
from rlx_studio.profile.adapter_sets import ANY_ADAPTER, AdapterSet
from rlx_studio.profile.error_lines import BadKeyError, at, naming_lines
from rlx_studio.profile.evidence import Evidence
from rlx_studio.profile.experiments import TABLES, Experiment, read_experiments
from rlx_studio.profile.fields import FIELDS, OWN_FIELDS, FieldValue, find_field, plain_key
from rlx_studio.profile.registry import find_class
from rlx_studio.profile.switches import PHASES, Switch, in_order
from rlx_studio.profile.text_evidence import TextEvidence
from rlx_studio.profile.unknown_keys import UPSTREAM_TABLES, UnknownKey, unknown_keys_in
from rlx_studio.profile.weight_mix import WeightMix

FORMAT = 1

_Table = dict[str, Any]

_KEYS = {entry.key for entry in FIELDS}
_OWN_TABLES = tuple(dict.fromkeys(entry.key.partition(".")[0] for entry in OWN_FIELDS))
_SET_KEYS = ("phases", "schedules", "evidence")
_STUDIO_KEYS = (*_SET_KEYS, "format", "adapters", "mix", "text_evidence", *TABLES, *_OWN_TABLES)


class Contents(NamedTuple):
    settings: dict[str, FieldValue]
    sets: dict[str, AdapterSet]
    """By kind of adapter."""
    unknown_keys: tuple[UnknownKey, ...]
    experiments: tuple[Experiment, ...]
    mix: WeightMix
    text_evidence: TextEvidence | None


def read_profile(text: str) -> Contents:
    try:
        document = tomli.loads(text)
    except (ValueError, RecursionError) as error:
        raise StudioError(f"broken TOML: {error}") from error
    with naming_lines(text):
        return _contents(_plain(document, ""), tuple(unknown_keys_in(document)))


def _contents(document: _Table, unknown_keys: tuple[UnknownKey, ...]) -> Contents:
    studio = _plain(document.pop("studio", {}), "studio")
    with at("studio.format"):
        _check_format(studio.pop("format", FORMAT))
    own: dict[str, FieldValue] = {}
    for section in _OWN_TABLES:
        for name, value in _plain(studio.pop(section, {}), f"studio.{section}").items():
            with at(f"studio.{section}.{name}"):
                found = find_field(f"{section}.{name}")
                own[found.key] = found.parse(value)
    tables = {name: _plain(studio.get(name, {}), f"studio.{name}") for name in TABLES}
    experiments = tuple(read_experiments(tables))
    sets = {ANY_ADAPTER: _adapter_set(studio, "studio", _STUDIO_KEYS)}
    for kind, table in _table(studio.get("adapters", {}), "studio.adapters").items():
        path = f"studio.adapters.{kind}"
        if kind == ANY_ADAPTER:
            raise BadKeyError("studio.adapters", "a set in [studio.adapters] has no name")
        sets[kind] = _adapter_set(_plain(table, path), path, _SET_KEYS)
    mix = WeightMix.from_table(_plain(studio.get("mix", {}), "studio.mix"))
    on_text = (
        TextEvidence.from_table(studio["text_evidence"]) if "text_evidence" in studio else None
    )
    settings = dict(_settings(document, "")) | own
    return Contents(settings, sets, unknown_keys, experiments, mix, on_text)


def _adapter_set(table: _Table, path: str, other_keys: tuple[str, ...]) -> AdapterSet:
    switches: dict[Switch, bool] = {}
    for key, switch, on in _switches(table, path, other_keys):
        if switches.setdefault(switch, on) != on:
            raise BadKeyError(key, f"{switch} is switched both on and off")
    differing = {
        switch: on
        for switch, on in switches.items()
        if switch.phase or switch.site or on != find_class(switch.class_id).default
    }
    tables = _plain(table.get("schedules", {}), f"{path}.schedules")
    schedules = ((key, read_schedule(key, tables[key], path)) for key in sorted(tables))
    with at(where := f"{path}.evidence"):
        evidence = Evidence.from_table(table["evidence"], where) if "evidence" in table else None
    return AdapterSet(in_order(differing), tuple(x for x in schedules if x[1]), evidence)


def read_schedule(key: str, table: object, under: str = "studio") -> Schedule:
    """Which fields and values are allowed is for the backend to say, when it meets the key."""
    path = f"{under}.schedules.{key}"
    values = _plain(table, path)
    for name, value in values.items():
        if type(value) is not int:
            raise BadKeyError(
                f"{path}.{name}", f"{path}.{name} must be a whole number, not {value!r}"
            )
    return tuple(sorted(values.items()))


def _check_format(version: object) -> None:
    if type(version) is not int or version < 1:
        raise StudioError(f"studio.format must be a positive integer, not {version!r}")
    if version > FORMAT:
        raise StudioError(
            f"studio.format is {version}, but this release reads up to format {FORMAT};"
            " upgrade rlx-studio to open it"
        )


def _settings(table: _Table, path: str) -> Iterator[tuple[str, FieldValue]]:
    for name, value in table.items():
        key = f"{path}.{name}" if path else name
        if key in UPSTREAM_TABLES:
            yield from _settings(_plain(value, key), key)
        elif key in _KEYS:
            with at(key):
                yield key, find_field(key).parse(value)


def _switches(
    table: _Table, path: str, other_keys: tuple[str, ...], phase: str | None = None
) -> Iterator[tuple[str, Switch, bool]]:
    """Each with its key. `[studio]` holds `classes` and `sites`, as does each of its `phases`."""
    known = ("classes", "sites", *other_keys)
    for name in table.keys() - known:
        with at(f"{path}.{name}"):
            raise unknown(f"[{path}] key", name, known)
    for name, on in _table(table.get("classes", {}), f"{path}.classes").items():
        yield _switch(f"{path}.classes.{name}", on, name, phase, None)
    for name, sites in _table(table.get("sites", {}), f"{path}.sites").items():
        for site, on in _table(sites, f"{path}.sites.{name}").items():
            yield _switch(f"{path}.sites.{name}.{site}", on, name, phase, site or None)
    for name, inner in _plain(table.get("phases", {}), f"{path}.phases").items():
        inner_path = f"{path}.phases.{name}"
        if name not in PHASES:
            with at(inner_path):
                raise unknown("phase", name, PHASES)
        yield from _switches(_plain(inner, inner_path), inner_path, (), name)


def _switch(
    key: str, on: object, name: str, phase: str | None, site: str | None
) -> tuple[str, Switch, bool]:
    with at(key):
        switch = Switch(find_class(name).id, phase, site)
    if not isinstance(on, bool):
        raise BadKeyError(key, f"{key} must be true or false, not {on!r}")
    return key, switch, on


def _table(value: object, key: str) -> _Table:
    if not isinstance(value, dict):
        raise BadKeyError(key, f"{key} must be a table, not {value!r}")
    return value


def _plain(value: object, key: str) -> _Table:
    """A table with its keys spelt as upstream spells them."""
    spellings: dict[str, str] = {}
    table = _table(value, key)
    for name in table:
        if (first := spellings.setdefault(plain_key(name), name)) != name:
            where = f" in [{key}]" if key else ""
            raise BadKeyError(
                f"{key}.{name}".removeprefix("."),
                f"{first!r} and {name!r}{where} are the same key; keep one",
            )
    return {plain: table[name] for plain, name in spellings.items()}
