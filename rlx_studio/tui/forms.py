"""What to ask before tuning, before changing the step, and before opening another model."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import TypeVar

from rlx_studio.errors import StudioError
from rlx_studio.ir.backend import Adapter
from rlx_studio.lab.session import Session
from rlx_studio.lab.studies.study import Study
from rlx_studio.lab.studies.tuning.tuner import Tuning
from rlx_studio.tui.dialogs import Form
from rlx_studio.tui.loop import Step

_N = TypeVar("_N", int, float)


def tune_form(session: Session) -> Form[Study[Tuning]]:
    def read(seconds: str, max_error: str) -> Study[Tuning]:
        budget = _number(float, "seconds", seconds or "60") or 0
        return session.tune(budget, max_error=_number(float, "max error", max_error))

    note = (
        "Searches classes and kernel schedules for this step. With an error bound, such as 1e-2,"
        " it also tries what is lossy. The winner becomes the profile; u undoes that."
    )
    return Form("Tune", {"seconds": "60", "max error": ""}, note, read)


def step_form(session: Session) -> Form[Step]:
    def read(phase: str, batch: str, seq: str, past: str) -> Step:
        rows = _number(int, "batch", batch)
        lengths = _number(int, "seq", seq), _number(int, "past", past)
        step = Step(phase or None, 1 if rows is None else rows, *lengths)
        session.model.graph(session.model.workload(*step))
        return step

    now = session.workload
    entries = {"phase": now.phase, "batch": str(now.batch), "seq": "", "past": ""}
    note = f"Now {now}. The phase is prefill or decode. An empty entry takes the model's default."
    return Form("The step", entries, note, read)


def model_form(current: Adapter) -> Form[Session]:
    def read(model: str, adapter: str) -> Session:
        if not model:
            raise StudioError("name a model")
        with ExitStack() as unless_opened:
            session = unless_opened.enter_context(open_beside(current, model, adapter))
            _ = session.adapter
            unless_opened.pop_all()
        return session

    note = (
        "A sample's name, a path or a hub id. The adapter is its number or a part of its name,"
        f" as `rlx-studio doctor` lists them; if empty, {current}."
    )
    return Form("Open a model", {"model": "", "adapter": ""}, note, read)


def open_beside(current: Adapter, model: str, adapter: str = "") -> Session:
    """On the same backend, and unless another is named, on the same adapter."""
    same = None if current.backend == "numpy" else str(current)
    return Session(model, backend=current.backend, adapter=adapter or same)


def _number(kind: Callable[[str], _N], name: str, typed: str) -> _N | None:
    try:
        return kind(typed) if typed else None
    except ValueError:
        wanted = "a whole number" if kind is int else "a number"
        raise StudioError(f"{name} must be {wanted}, not {typed!r}") from None
