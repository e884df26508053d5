"""Switches: which classes a profile lets fire in one compile, and why not the others."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property

from rlx_studio.compiler.fusion.decision import Outcome, Remedy, Status
from rlx_studio.compiler.kernels.dataflow import Storage
from rlx_studio.ir.target import Target
from rlx_studio.ir.types import Format
from rlx_studio.profile.compile_profile import CompileProfile
from rlx_studio.profile.registry import find_class

_KINDS_THAT_SURVIVE_SKIP = ("schedule", "numerics")


@dataclass(frozen=True)
class Switches:
    profile: CompileProfile
    phase: str
    target: Target
    _refusals: dict[Hashable, Outcome | None] = field(
        default_factory=dict, init=False, compare=False
    )

    @property
    def storage(self) -> Storage:
        precision, arithmetic = self.profile.precision, self.profile.arithmetic.matmul
        halved = precision.mixed == "auto"
        return Storage(self.target, Format(precision.compute), halved, arithmetic)

    def refusal(
        self, class_id: str, site: str | None = None, needs: tuple[str, ...] = ()
    ) -> Outcome | None:
        """Why the profile keeps a class from firing at a site, if it does."""
        question = class_id, site if site in self._switched_sites else None, needs
        if question not in self._refusals:
            self._refusals[question] = self._refusal(*question)
        return self._refusals[question]

    def _refusal(self, class_id: str, site: str | None, needs: tuple[str, ...]) -> Outcome | None:
        if setting := self._overriding_setting(class_id):
            key = setting.partition(" = ")[0]
            return Outcome(Status.OFF, f"turned off by {setting}", Remedy(reset=key))
        if not self.profile.is_on(class_id, self.phase, site):
            return Outcome(Status.OFF, "switched off", Remedy(on=(class_id,)))
        return self.missing_prerequisite(class_id, needs)

    def missing_prerequisite(self, class_id: str, needs: tuple[str, ...] = ()) -> Outcome | None:
        for needed in find_class(class_id).needs + needs:
            if refused := self.refusal(needed):
                blocked = Outcome(Status.BLOCKED, f"needs {needed}", refused.remedy)
                return refused if refused.status is Status.BLOCKED else blocked
        return None

    def _overriding_setting(self, class_id: str) -> str | None:
        profile, entry = self.profile, find_class(class_id)
        if self._skip and entry.kind not in _KINDS_THAT_SURVIVE_SKIP:
            return self._skip
        if profile.fusion.target in entry.not_on_targets:
            return f"fusion.target = {profile.fusion.target}"
        return self._first_set(*entry.turned_off_by)

    @cached_property
    def _switched_sites(self) -> set[str | None]:
        return {switch.site for switch, _ in self.profile.switches}

    @cached_property
    def _skip(self) -> str | None:
        named = self.profile.fusion.target
        if named == "metal" or (named == "auto" and self.target.metal):
            return self._first_set("fusion.skip", "backend.metal.skip_fusion")
        return self._first_set("fusion.skip")

    def _first_set(self, *keys: str) -> str | None:
        return next((key for key in keys if self.profile.get(key)), None)
