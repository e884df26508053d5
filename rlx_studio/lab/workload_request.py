"""A request for a workload, as the command line, the TUI and `Session` take it."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rlx_studio.errors import StudioError
from rlx_studio.ir.types import Array, Dims
from rlx_studio.limits import SIZE
from rlx_studio.models.model import Given, Model, Workload


class Step(NamedTuple):
    model: Model
    workload: Workload
    inputs: Mapping[str, Array] | None
    """None if they are to be made up."""


class WorkloadRequest(NamedTuple):
    """The arguments of `Session.use_workload`. None takes the model's default."""

    phase: str | None
    batch: int
    seq: int | None
    past: int | None
    dims: Mapping[str, int] | None = None
    shapes: Mapping[str, Sequence[int]] | None = None
    inputs: Mapping[str, Array] | None = None

    def of(self, model: Model) -> Step:
        given = Given(
            dict(self.dims or {}),
            {name: tuple(shape) for name, shape in (self.shapes or {}).items()},
            {name: np.asarray(array) for name, array in (self.inputs or {}).items()},
        )
        for name, lengths in (*given.shapes.items(), *((x, [n]) for x, n in given.dims.items())):
            if not all(0 <= length <= SIZE.most for length in lengths):
                raise StudioError(f"a length of {name} must be between 0 and {SIZE.most}")
        for name in given.shapes.keys() & given.arrays.keys():
            raise StudioError(f"input {name!r} is given both a shape and values")
        model = model.with_given(given)
        return Step(model, *model.given_step(given, *self[:4]))


def parse_dims(texts: Iterable[str]) -> dict[str, int]:
    pairs = (_parsed(x, r"\d+", "a dim is NAME=N, as in frames=3000") for x in texts)
    return {name: lengths[0] for name, lengths in pairs}


def parse_shapes(texts: Iterable[str]) -> dict[str, Dims]:
    form = "a shape is INPUT=N,N,..., as in input_features=1,80,3000"
    return dict(_parsed(x, r"(\d+(, *\d+)*)?", form) for x in texts)


def _parsed(text: str, lengths: str, form: str) -> tuple[str, Dims]:
    name, _, value = text.rpartition("=")
    if not (name and re.fullmatch(lengths, value)):
        raise StudioError(f"{form}, not {text!r}")
    return name, tuple(int(length) for length in value.split(",") if length)
