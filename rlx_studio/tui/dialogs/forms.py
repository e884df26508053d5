"""The forms for tuning, for changing the workload, and for opening another model."""

import re
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from rich.text import Text

from rlx_studio.bundle.folder import require_replaceable
from rlx_studio.errors import StudioError
from rlx_studio.ir.backend import Adapter, backend_names
from rlx_studio.lab.bundling import Bundle
from rlx_studio.lab.catalog import ModelSource, samples
from rlx_studio.lab.npz import read_arrays
from rlx_studio.lab.session import Session
from rlx_studio.lab.studies.study import Study
from rlx_studio.lab.tuning.tuner import Tuning
from rlx_studio.lab.workload_request import WorkloadRequest, parse_dims, parse_shapes
from rlx_studio.profile.switches import PHASES
from rlx_studio.profile.targets import HERE, TARGETS
from rlx_studio.tui.dialogs.base import FormDialog
from rlx_studio.tui.dialogs.saving import file_stem

_N = TypeVar("_N", int, float)

_SECONDS = "30"
_AS_GIVEN = "(as given)"


def tune_form(session: Session) -> FormDialog[Study[Tuning]]:
    def read(seconds: str, max_error: str) -> Study[Tuning]:
        budget = _number(float, "seconds", seconds or _SECONDS) or 0
        return session.tune(budget, max_error=_number(float, "max error", max_error))

    note = (
        "Searches classes and kernel schedules for this step. With a cost bound, such as 1e-2,"
        " it also tries what is lossy. The winner becomes the profile; u undoes that."
    )
    return FormDialog("Tune", {"seconds": _SECONDS, "max error": ""}, note, read)


def bundle_form(session: Session) -> FormDialog[Study[Bundle]]:
    def read(folder: str, target: str, context: str = "") -> Study[Bundle]:
        require_replaceable(path := Path(folder).expanduser())
        return session.bundle(path, target=target, context=_number(int, "context", context))

    edited_here = session.profile.kernel_edits and not session.target
    entries = {"folder": f"{file_stem(session)}-bundle", "target": HERE if edited_here else ""}
    if session.model.generates:
        entries["context"] = ""
    note = (
        "Writes this profile's kernels and the weights as a folder that runs in Python or a"
        f" browser. The target is {', '.join(TARGETS)}, a saved file, or {HERE}: this adapter,"
        " for which kernels were edited. If empty, it is"
        f" {session.target.name if session.target else 'webgpu'}."
    )
    return FormDialog("Bundle", entries, note, read, target=(*TARGETS, HERE))


def step_form(session: Session) -> FormDialog[WorkloadRequest]:
    def read(
        phase: str, batch: str, seq: str, past: str, dims: str, shapes: str, inputs: str
    ) -> WorkloadRequest:
        rows = _number(int, "batch", batch)
        lengths = _number(int, "seq", seq), _number(int, "past", past)
        given = parse_dims(_settings(dims)), parse_shapes(_settings(shapes))
        arrays = asked.inputs if inputs == _AS_GIVEN else None
        if inputs and not arrays:
            arrays = read_arrays(Path(inputs).expanduser())
        request = WorkloadRequest(
            phase or None, 1 if rows is None else rows, *lengths, *given, arrays
        )
        step = request.of(session.model)
        step.model.graph(step.workload)
        return request

    now, asked = session.workload, session.request
    entries = {"phase": now.phase, "batch": str(asked.batch), "seq": "", "past": ""}
    entries["dims"] = " ".join(f"{x}={n}" for x, n in (asked.dims or {}).items())
    shapes = (asked.shapes or {}).items()
    entries["shapes"] = " ".join(f"{x}={','.join(map(str, shape))}" for x, shape in shapes)
    entries["inputs"] = _AS_GIVEN if asked.inputs else ""
    note = (
        f"Now {now}. The phase is prefill or decode. An empty entry takes the model's default."
        " Dims are NAME=N, shapes are INPUT=1,80,3000, and inputs is a .npz file."
    )
    return FormDialog("The step", entries, note, read, phase=PHASES)


def model_form(old: Session, current: Adapter) -> FormDialog[Session]:
    """With no model named, it answers with the old one, on the other adapter."""

    def read(model: str, adapter: str) -> Session:
        if not (model or adapter):
            raise StudioError("name a model or an adapter")
        source, random_weights = (model, False) if model else (old.source, old.model.random_weights)
        with ExitStack() as unless_opened:
            opened = open_beside(old, current, source, adapter, random_weights)
            session = unless_opened.enter_context(opened)
            _ = session.adapter
            unless_opened.pop_all()
        return session

    names = [sample.name for sample in samples()]
    note = Text.assemble(
        "The model is a path, a hub id or a sample; if empty, this one, with your edits. The"
        " adapter is numpy, or a number or a part of a name from `rlx-studio doctor`; if empty,"
        f" {current}.\n\n",
        ("  ".join(names), "dim"),
    )
    return FormDialog("Open a model", {"model": "", "adapter": ""}, note, read, model=names)


def open_beside(
    old: Session,
    current: Adapter,
    model: ModelSource,
    adapter: str = "",
    random_weights: bool = False,
) -> Session:
    """On the same adapter, unless another is named, or a backend."""
    kept: dict[str, Any] = {"ignore_keys": old.ignore_keys, "target": old.target}
    opened = partial(Session, model, random_weights=random_weights, **kept)
    if adapter in backend_names():
        return opened(backend=adapter, ray=None if adapter == "numpy" else old.ray)
    if old.ray and adapter:
        return opened(backend=current.backend, adapter=adapter, ray=old.ray)
    if old.ray:
        return opened(backend=current.backend, ray=old)
    if current.backend == "numpy":
        return opened(adapter=adapter) if adapter else opened(backend="numpy")
    return opened(backend=current.backend, adapter=adapter or str(current))


def _settings(typed: str) -> list[str]:
    """Each ends with its lengths, since the name of an axis may hold spaces."""
    return [x for x in re.split(r"(?<=\d) +(?=[^=]+=)(?![+*/-])", typed) if x]


def _number(kind: Callable[[str], _N], name: str, typed: str) -> _N | None:
    try:
        return kind(typed) if typed else None
    except ValueError:
        wanted = "a whole number" if kind is int else "a number"
        raise StudioError(f"{name} must be {wanted}, not {typed!r}") from None
