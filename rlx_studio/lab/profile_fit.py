"""Profile misfits: the signs that a profile was made for another model or adapter."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache

from rlx_studio.compiler.fusion.decision import Status
from rlx_studio.errors import NoAdapterError, StudioError
from rlx_studio.lab.connection import Connection
from rlx_studio.lab.context import Context
from rlx_studio.lab.studies.checking import recorded_steps
from rlx_studio.models.model import Model, Workload
from rlx_studio.profile.compile_profile import CompileProfile
from rlx_studio.profile.kernel_edit import KernelEdit
from rlx_studio.profile.switches import PHASES
from rlx_studio.profile.targets import NamedTarget

_AS_ASKED = Status.FIRED, Status.OFF


def with_its_set(
    profile: CompileProfile, connection: Connection, target: NamedTarget | None
) -> CompileProfile:
    """With the adapter's set in force. A profile with only one does not wait for the adapter."""
    if len(profile.adapter_sets) > 1:
        with suppress(NoAdapterError):
            return profile.for_adapter(target.name if target else str(connection.adapter))
    return profile


def _foreign_schedules(
    profile: CompileProfile, connection: Connection, target: NamedTarget | None
) -> Iterator[str]:
    with suppress(NoAdapterError):
        tuned = profile.schedules and profile.evidence
        if tuned and (target or connection.adapter.backend != "numpy"):
            tuned_on, here = tuned.adapter, target.name if target else str(connection.adapter)
            if tuned_on != here:
                yield f"the profile's schedules were tuned for {tuned_on}, not for {here}"


def _without_matrices(
    profile: CompileProfile, connection: Connection, target: NamedTarget | None
) -> Iterator[str]:
    with suppress(NoAdapterError):
        if (arithmetic := profile.arithmetic.matmul) == "f32":
            return
        if target and not target.target.matrix:
            lack = f"the target {target.name} has no subgroup matrices"
        elif target or (adapter := connection.adapter).backend == "numpy" or adapter.target.matrix:
            return
        else:
            lack = f"{adapter.backend} has no subgroup matrices on {adapter.name} (see `doctor`)"
        yield f"arithmetic.matmul={arithmetic} uses plain kernels and no tensor cores: {lack}"


class Fit:
    def __init__(self, model: Model, context: Callable[[Workload], Context]) -> None:
        self._model, self._context = model, context
        self._sites = lru_cache(16)(self._find_sites)
        self._said: set[str] = set()

    def misfits(
        self,
        profile: CompileProfile,
        workload: Workload,
        connection: Connection,
        target: NamedTarget | None,
    ) -> list[str]:
        """Each is also a warning, the first time that it is found."""
        found, name = self.stale_switches(profile, workload), self._model.name
        if profile.evidence and profile.evidence.model != name:
            found.append(f"the profile's evidence is of {profile.evidence.model}, not of {name}")
        found += _foreign_schedules(profile, connection, target)
        found += _without_matrices(profile, connection, target)
        if profile.experiments:
            with suppress(StudioError):  # Whoever compiles it next reports why it cannot be.
                found += _unapplied(self._context(workload), profile)
        self._warn(found)
        return found

    def warn_of_stale_edits(self, profile: CompileProfile, steps: Sequence[Workload]) -> None:
        """An edit is stale if none of the steps has its kernel."""
        stale = set(profile.kernel_edits)
        for context in (self._context(step) for step in dict.fromkeys(steps) if stale):
            stale &= set(context.stale_edits(context.compile(profile)))
        self._warn([_stale(edit, "the steps that ran") for edit in sorted(stale)])

    def stale_switches(self, profile: CompileProfile, workload: Workload) -> list[str]:
        """One profile serves both phases, so a switch is stale only if neither has its site."""
        stale = [switch for switch, _ in profile.switches if switch.site]
        steps = self._steps(profile, workload)
        while stale and (step := next(steps, None)):
            if not any(x.phase in (None, step.phase) for x in stale):
                continue
            try:
                sites = self._sites(step, profile)
            except StudioError:
                if step is workload:
                    return []  # Whoever compiles it next reports why it cannot be.
                continue
            stale = [
                x
                for x in stale
                if x.phase not in (None, step.phase) or (x.class_id, x.site) not in sites
            ]
        advice = "`inspect --stage fusion` lists them"
        return [f"{switch} names no site of {self._model.name}; {advice}" for switch in stale]

    def _warn(self, messages: Sequence[str]) -> None:
        for message in (x for x in messages if x not in self._said):
            self._said.add(message)
            warnings.warn(message, stacklevel=4)

    def _steps(self, profile: CompileProfile, workload: Workload) -> Iterator[Workload]:
        yield workload
        with suppress(StudioError):
            yield from recorded_steps(self._model, workload, profile)
        for phase in PHASES:
            with suppress(StudioError):
                if phase != workload.phase:
                    yield self._model.workload(phase, workload.batch)

    def _find_sites(self, step: Workload, profile: CompileProfile) -> set[tuple[str, str]]:
        decisions = self._context(step).compile(profile).folded.repeated_decisions
        return {(x.decision.class_id, site) for x in decisions for site in x.sites}


def _stale(edit: KernelEdit, where: str) -> str:
    return f"{edit} is stale and is not applied: its kernel is not in {where}"


def _unapplied(context: Context, profile: CompileProfile) -> Iterator[str]:
    """The edits, joins and cuts that have no effect on this step, or on some of its layers."""
    compilation, step = context.compile(profile), context.workload
    yield from (_stale(edit, f"this step ({step})") for edit in context.stale_edits(compilation))
    for request in (x for x in profile.regroupings if x.holds_in(step.phase)):
        wanted = request.kind, request.role
        own = [x for x in compilation.folded.decisions if (x.class_id, x.role) == wanted]
        if not own:
            advice = "`inspect --stage kernels` names the ops, in the order to give them"
            yield f"{request} matches nothing in {context.model.name}; {advice}"
        for reason in dict.fromkeys(x.reason for x in own if x.status not in _AS_ASKED):
            where = " in some layers" if any(x.status is Status.FIRED for x in own) else ""
            yield f"{request} is declined{where}: {reason}"
