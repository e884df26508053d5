"""The matrix study: every cell in turn, each on a session of its own."""

import re
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from threading import Event

from rlx_studio.errors import StudioError
from rlx_studio.ir.backend import Adapter, find_backend, matching
from rlx_studio.lab.matrix.cells import Cell, Reporting, measure
from rlx_studio.lab.matrix.journal import Journal, recall, record
from rlx_studio.lab.matrix.plan import Plan, PlannedShape
from rlx_studio.lab.session import Session
from rlx_studio.lab.studies.study import Progress, Steps
from rlx_studio.profile.compile_profile import CompileProfile
from rlx_studio.runtime.cluster import join


@dataclass(frozen=True)
class Matrix:
    study: str
    cells: tuple[Cell, ...]
    resumed: int
    """How many of them an earlier run measured."""


def run_matrix(plan: Plan, journal: Journal, ray: str | None, stop: Event) -> Steps[Matrix]:
    """A cell that fails is not recorded, so the next run tries it again."""
    adapters = _available(plan.backend, ray)
    places = list(product(plan.models, plan.shapes, _kinds(plan, adapters)))
    cells, resumed = [Cell(model, str(shape), kind) for model, shape, kind in places], 0
    for done, (model, shape, kind) in enumerate(places):
        with closing(_outcome(cells[done], plan, shape, adapters, journal, ray)) as steps:
            try:
                while not stop.is_set():
                    yield Progress(done / len(cells), f"{model}, {shape}, {kind}: {next(steps)}")
            except StopIteration as end:
                cells[done], was_recorded = end.value
                resumed += was_recorded
            except Exception as error:
                cause = str(error) if isinstance(error, StudioError) else repr(error)
                cells[done] = replace(cells[done], status="failed", failure=cause)
    return Matrix(plan.study, tuple(cells), resumed)


def tuned_profiles(matrix: Matrix) -> dict[str, CompileProfile]:
    """By file name, one for each model and shape, with a set for each kind of adapter.

    Winners that disagree on a key that all sets share, such as the precision, get a file each.
    """
    merged: dict[tuple[str, str, CompileProfile], tuple[str, CompileProfile]] = {}
    for number, cell in enumerate(matrix.cells, start=1):
        if cell.profile:
            own = CompileProfile.from_toml_str(cell.profile).for_adapter(cell.adapter)
            key = cell.model, cell.shape, replace(own, switches=(), schedules=())
            if key in merged:
                name, first = merged[key]
                tuned = own.adapter_sets[own.adapter_kind or ""]._asdict()
                room = first.for_adapter(cell.adapter).with_own_set(cell.adapter)
                merged[key] = name, replace(room, **tuned)
            else:
                words = re.findall(r"\w+", f"{number} {Path(cell.model).name} {cell.shape}")
                merged[key] = f"{'-'.join(words)}.rlx.toml", own
    return dict(merged.values())


def _outcome(
    cell: Cell,
    plan: Plan,
    shape: PlannedShape,
    adapters: Sequence[Adapter],
    journal: Journal,
    ray: str | None,
) -> Reporting[tuple[Cell, bool]]:
    """A recorded cell takes no device, which may be another user's by now."""
    yield "opening"
    opened = partial(
        Session,
        plan.models[cell.model],
        profile=plan.profile,
        **shape.request()._asdict(),
        random_weights=plan.random_weights,
    )
    alike = [adapters[place] for place in matching(adapters, cell.adapter)]
    with opened(backend="numpy", isolate=False) as session:
        cell = replace(cell, shape=", ".join([str(session.workload), *shape.given]))
        entry = journal.entry(cell, plan, session, alike)
    if recorded := recall(entry):
        return recorded, True
    wanted = cell.adapter if len(adapters) > 1 else None
    with opened(backend=plan.backend, adapter=wanted, ray=ray) as session:
        cell = yield from measure(cell, plan, session)
    record(entry, cell)
    return cell, False


def _kinds(plan: Plan, adapters: Sequence[Adapter]) -> list[str]:
    """Their names. One that picks no adapter stays, so that its cells fail and say why."""
    names = [] if plan.adapters else [str(x) for x in adapters if not x.target.software]
    for wanted in plan.adapters:
        try:
            names += (str(adapters[place]) for place in matching(adapters, wanted))
        except StudioError:
            names.append(wanted)
    return list(dict.fromkeys(names or map(str, adapters)))


def _available(backend: str, ray: str | None) -> Sequence[Adapter]:
    if ray is not None:
        return [offer.adapter for offer in join(ray).offers(backend)]
    find_backend(backend).choose()  # If there is none, this says how to get one.
    return [adapter for adapter in find_backend(backend).adapters() if not adapter.defect]
