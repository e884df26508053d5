"""A matrix's plan: the TOML file that names its study, models, shapes and adapters."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import tomli

from rlx_studio.errors import StudioError, unknown
from rlx_studio.files import read_text
from rlx_studio.ir.backend import find_backend
from rlx_studio.lab.npz import read_arrays
from rlx_studio.lab.studies.error_checker import check_max_error
from rlx_studio.lab.workload_request import WorkloadRequest, parse_dims, parse_shapes
from rlx_studio.profile.compile_profile import CompileProfile, load_profile
from rlx_studio.profile.registry import find_class
from rlx_studio.profile.switches import PHASES

STUDIES = ("bench", "ablate", "tune")

_KINDS: dict[str, Callable[[Any], bool]] = {
    "a string": lambda x: type(x) is str,
    "true or false": lambda x: type(x) is bool,
    "a whole number": lambda x: type(x) is int,
    "a number above 0": lambda x: type(x) in (int, float) and x > 0,
    "a list of strings": lambda x: type(x) is list and all(type(y) is str for y in x),
    "a list of tables": lambda x: type(x) is list and all(type(y) is dict for y in x),
}
_PLAN_KEYS = {
    **dict.fromkeys(("study", "profile", "backend"), "a string"),
    **dict.fromkeys(("models", "adapters", "classes"), "a list of strings"),
    **dict.fromkeys(("budget", "max_error"), "a number above 0"),
    "shapes": "a list of tables",
    "random_weights": "true or false",
}
_SHAPE_KEYS = {
    **dict.fromkeys(("phase", "inputs"), "a string"),
    **dict.fromkeys(("batch", "seq", "past"), "a whole number"),
    **dict.fromkeys(("dim", "shape"), "a list of strings"),
}
_ONLY_FOR = {"classes": "ablate", "budget": "tune", "max_error": "tune"}


class PlannedShape(NamedTuple):
    """None takes the model's default."""

    phase: str | None = None
    batch: int = 1
    seq: int | None = None
    past: int | None = None
    dim: tuple[str, ...] = ()
    shape: tuple[str, ...] = ()
    inputs: Path | None = None

    @property
    def given(self) -> list[str]:
        """What it says of the model's inputs."""
        return [*self.dim, *self.shape, *([self.inputs.name] if self.inputs else [])]

    def request(self) -> WorkloadRequest:
        arrays = read_arrays(self.inputs) if self.inputs else None
        return WorkloadRequest(*self[:4], parse_dims(self.dim), parse_shapes(self.shape), arrays)

    def __str__(self) -> str:
        step = zip(self._fields[:4], self, strict=False)
        unusual = ((name, x) for name, x in step if x != self._field_defaults[name])
        words = [str(x) if name == "phase" else f"{name} {x}" for name, x in unusual]
        return ", ".join(words + self.given) or "default"


@dataclass(frozen=True)
class Plan:
    study: str
    models: dict[str, str]
    """Each as the plan spells it, and as it is opened."""
    shapes: list[PlannedShape]
    adapters: list[str] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)
    profile: CompileProfile | None = None
    backend: str = "wgpu"
    budget: float = 60
    max_error: float | None = None
    random_weights: bool = False


def read_plan(path: Path) -> Plan:
    text = read_text(path)
    try:
        return _plan(tomli.loads(text), path.parent)
    except (tomli.TOMLDecodeError, RecursionError) as error:
        raise StudioError(f"{path}: broken TOML: {error}") from error
    except StudioError as error:
        raise StudioError(f"{path}: {error}") from error


def _plan(table: dict[str, Any], folder: Path) -> Plan:
    _check(table, _PLAN_KEYS, "key")
    if not (table.get("study") and table.get("models")):
        raise StudioError('a plan needs a study and models, as in study = "bench", models = ["a"]')
    if table["study"] not in STUDIES:
        raise unknown("study", table["study"], STUDIES)
    for key, study in _ONLY_FOR.items():
        if key in table and table["study"] != study:
            raise StudioError(f"{key} is for a plan whose study is {study}")
    table["models"] = {name: _located(name, folder) for name in table["models"]}
    table["shapes"] = list(dict.fromkeys(_shape(x, folder) for x in table.get("shapes") or [{}]))
    table["classes"] = [find_class(name).id for name in table.get("classes", ())]
    if "profile" in table:
        table["profile"] = load_profile(_located(table["profile"], folder))
    plan = Plan(**table)
    find_backend(plan.backend)
    check_max_error(plan.max_error)
    return plan


def _shape(table: dict[str, Any], folder: Path) -> PlannedShape:
    _check(table, _SHAPE_KEYS, "key of a shape")
    if table.get("phase") not in (None, *PHASES):
        raise unknown("phase", table["phase"], PHASES)
    table |= {key: tuple(table[key]) for key in ("dim", "shape") if key in table}
    if "inputs" in table:
        table["inputs"] = folder / table["inputs"]
    (shape := PlannedShape(**table)).request()
    return shape


def _check(table: dict[str, Any], kinds: dict[str, str], what: str) -> None:
    for key, value in table.items():
        if key not in kinds:
            raise unknown(what, key, kinds)
        if not _KINDS[kinds[key]](value):
            raise StudioError(f"{key} must be {kinds[key]}, not {value!r}")


def _located(name: str, folder: Path) -> str:
    """A path is relative to the plan. A script's may end in the name of a function."""
    is_path = any((folder / x).exists() for x in (name, name.rpartition(":")[0]) if x)
    return str((folder / name).absolute()) if is_path else name
