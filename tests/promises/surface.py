"""What a program can rely on, written as lines of facts. An addition adds lines and changes none.

`python tests/promises/surface.py` adds today's facts to those in `released/`. Run it for a release.
"""

import contextlib
import dataclasses
import dis
import enum
import inspect
import io
import json
import re
import tempfile
import typing
from functools import partial
from itertools import pairwise
from pathlib import Path

import pytest

import rlx_studio
from rlx_studio.cli import main
from rlx_studio.lab.timing import method as timing

RELEASED = Path(__file__).with_name("released")
LLAMA = Path(__file__).parents[1] / "oracle" / "cases" / "llama"

_FILES = {"MODEL": LLAMA, "PROFILE": RELEASED / "format_1.rlx.toml"}
_RESULTS = "rlx_studio.lab", "rlx_studio.profile"
_PROTOCOLS = "__init__", "__call__", "__iter__", "__enter__", "__getitem__", "__len__"


def released(kind):
    return set((RELEASED / f"{kind}.txt").read_text("utf-8").splitlines())


def api():
    for name in rlx_studio.__all__:
        yield from _facts(name, getattr(rlx_studio, name))


def _facts(path, thing):
    yield path
    if inspect.isclass(thing):
        yield from _class_facts(path, thing)
    elif inspect.isroutine(thing):
        yield from _argument_facts(path, thing)


def _class_facts(path, cls):
    public_bases = (x for x in cls.__mro__[1:] if x.__name__ in rlx_studio.__all__)
    yield from (f"{path} is a {base.__name__}" for base in public_bases)
    if issubclass(cls, enum.Enum):
        yield from (f"{path}.{name} = {x.value!r}" for name, x in cls.__members__.items())
    elif issubclass(cls, tuple):
        yield f"{path} unpacks as {', '.join(cls._fields)}"
    ours = [x for x in cls.__mro__ if x.__module__.startswith("rlx_studio")]
    for name, member in (x for base in ours for x in vars(base).items()):
        if not name.startswith("_") or (name in _PROTOCOLS and not _is_protocol(cls)):
            yield from _facts(f"{path}.{name}", inspect.getattr_static(cls, name))
        if inspect.isfunction(member):
            yield from (f"{path}.{x}" for x in _assigned(member) if not x.startswith("_"))
    yield from _field_facts(path, cls)


def _is_protocol(cls):
    return typing.Protocol in cls.__bases__


def _assigned(method):
    for owner, store in pairwise(dis.get_instructions(method)):
        if store.opname == "STORE_ATTR" and "self" in str(owner.argval):
            yield store.argval


def _field_facts(path, cls):
    """A result's fields, and those of the results inside it."""
    names = [x.name for x in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    for name in (x for x in getattr(cls, "_fields", names) if not x.startswith("_")):
        yield f"{path}.{name}"
        for inner in _classes_in(inspect.get_annotations(cls).get(name)):
            if inner.__module__.startswith(_RESULTS) and inner.__name__ not in rlx_studio.__all__:
                properties = (x for x, y in vars(inner).items() if isinstance(y, property))
                yield from (f"{path}.{name}.{x}" for x in properties if not x.startswith("_"))
                yield from _field_facts(f"{path}.{name}", inner)


def _classes_in(hint):
    inner = [x for argument in typing.get_args(hint) for x in _classes_in(argument)]
    return inner or [hint] * inspect.isclass(hint)


def _argument_facts(path, function):
    function = getattr(function, "__func__", function)
    if not inspect.isfunction(function):
        return
    everything = inspect.signature(function).parameters.values()
    for place, each in enumerate(x for x in everything if x.name not in ("self", "cls")):
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind)
        if stars:
            yield f"{path}({stars})"
            continue
        positional = each.kind is not each.KEYWORD_ONLY
        yield f"{path}({each.name})" + f" is number {place + 1}" * positional
        if each.default is each.empty:
            yield f"{path}({each.name}) is required"
        elif isinstance(each.default, int | float | str | tuple | enum.Enum | None):
            yield f"{path}({each.name}) defaults to {each.default!r}"


def commands(*command):
    """From the help, so that it is the command line itself that is read."""
    text = _output(*command, "--help")
    name = " ".join(("rlx-studio", *command))
    yield name
    for place, (entry, notes) in enumerate(_entries(text, "Arguments")):
        yield f"{name} takes {entry.split()[0].strip('[]')} as number {place + 1}"
        if "required" in notes:
            yield f"{name} argument {place + 1} is required"
    for entry, notes in _entries(text, "Options"):
        flags = re.findall(r"(?:^| )(--?[a-z][\w-]*)", entry)
        value = entry.rpartition(flags[-1])[2].strip()
        yield from (f"{name} {flag}{' VALUE' * bool(value)}" for flag in flags)
        if "|" in value and value.startswith("<"):
            yield from (f"{name} {flags[-1]} {choice}" for choice in value[1:-1].split("|"))
        if default := re.search(r"\[default: ([^;\]]+)", notes):
            yield f"{name} {flags[-1]} defaults to {default[1]}"
        if "required]" in notes:
            yield f"{name} {flags[-1]} is required"
    for entry, _ in _entries(text, "Commands"):
        yield from commands(*command, entry)


def _entries(text, heading):
    section = text.partition(f"\n{heading}:\n")[2].partition("\n\n")[0]
    for entry, notes in re.findall(r"^  (\S+(?: \S+)*)(.*(?:\n   .*)*)", section, re.M):
        yield entry, " ".join(notes.split())


_ON_NUMPY = [
    *(
        f"inspect --stage {x}"
        for x in ("hir", "mir", "fusion", "kernels", "wgsl", "memory", "plan")
    ),
    "run -o out.npz",
    "generate --tokens 1,2 --max-new 1",
    "verify --on KvCacheQuant --max-error 1e-6",
    "ablate --class MergedQkv",
    "ablate --class MergedQkv --sweep past=1",
    "tune -o tuned.rlx.toml --phase decode --budget 0.001",
    "check tuned.rlx.toml",
    "svg -o out.dot",
    "report -o out.html",
]
JSON_LINES = [
    *(f"{line} MODEL --backend numpy" for line in _ON_NUMPY),
    "diff MODEL default default --off MergedQkv --set passes.verbose=true --backend numpy",
    "classes exemplar:GemmBias --backend numpy",
    "bench exemplar:GemmBias --why",
    "profile show PROFILE",
    "profile lint typo.rlx.toml",
    "profile export PROFILE -o out.rlx.toml",
    "samples",
    "doctor",
]


def json_fields():
    """The type at each path of each command's JSON."""
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as folder:
        patch.chdir(folder)
        patch.setenv("RLX_STUDIO_MEASUREMENTS", folder)
        patch.setattr("rlx_studio.lab.session.Session", partial(rlx_studio.Session, isolate=False))
        patch.setattr(timing.Budget, "seconds", 0)
        Path("typo.rlx.toml").write_text("[fusion]\nskp = true\n")
        for line in JSON_LINES:
            words = [str(_FILES.get(word, word)) for word in line.split()]
            yield from _paths(f"{line}: $", json.loads(_output(*words, "--json")))


def _paths(path, value):
    if isinstance(value, dict):
        yield f"{path} is an object"
        keyed_by_data = path.endswith((".fired", ".environment"))
        for key, inner in value.items():
            yield from _paths(f"{path}.{'*' if keyed_by_data else key}", inner)
    elif isinstance(value, list):
        yield from (fact for inner in value for fact in _paths(f"{path}[]", inner))
        yield f"{path} is a list"
    elif value is None:
        yield path
    else:
        kind = {bool: "a boolean", str: "a string"}.get(type(value), "a number")
        yield f"{path} is {kind}"


def _output(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        main(arguments)
    return out.getvalue()


KINDS = {"api": api, "commands": commands, "json": json_fields}


def broken(promised, today):
    """What has gone, and what a caller of something released must newly give.

    A fact that says less, such as a path whose value was null, holds if one that says more does.
    """
    today = {*today, *(re.sub(r" is (an? \w+|number \d+)$", "", fact) for fact in today)}
    gone = {fact for fact in promised - today if not fact.endswith(" is required")}
    demands = {fact for fact in today - promised if fact.endswith(" is required")}
    owners = {x: re.sub(r"(\(\w+\)| --?[\w-]+| argument \d+) is required", "", x) for x in demands}
    return sorted(gone | {fact for fact, owner in owners.items() if owner in promised})


if __name__ == "__main__":
    for kind, read in KINDS.items():
        path = RELEASED / f"{kind}.txt"
        facts = sorted({*read(), *(released(kind) if path.exists() else ())})
        path.write_text("".join(f"{fact}\n" for fact in facts), "utf-8")
