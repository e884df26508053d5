"""What a profile means for one compile."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cache, cached_property

from rlx_studio.compiler.fusion.decision import Outcome, Remedy, Status
from rlx_studio.compiler.kernels.dataflow import Storage
from rlx_studio.ir.target import Target
from rlx_studio.ir.types import Format
from rlx_studio.profile.compile_profile import CompileProfile
from rlx_studio.profile.registry import find_class

_LACKED_BY_TARGET = {
    "cpu": ("elementwise_chains",),
    "cuda": ("gemv_gate_up_glu",),
    "rocm": ("gemv_gate_up_glu",),
    "tpu": ("add_norm", "gemv_gate_up_glu"),
}
_KINDS_THAT_SURVIVE_SKIP = ("schedule", "numerics")

_class = cache(find_class)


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
        precision = self.profile.precision
        return Storage(self.target, Format(precision.compute), precision.mixed == "auto")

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
        return self.lack(class_id, needs)

    def lack(self, class_id: str, needs: tuple[str, ...] = ()) -> Outcome | None:
        """The first prerequisite that is not met."""
        for needed in _class(class_id).needs + needs:
            if refused := self.refusal(needed):
                blocked = Outcome(Status.BLOCKED, f"needs {needed}", refused.remedy)
                return refused if refused.status is Status.BLOCKED else blocked
        return None

    def _overriding_setting(self, class_id: str) -> str | None:
        profile = self.profile
        if self._skip and _class(class_id).kind not in _KINDS_THAT_SURVIVE_SKIP:
            return self._skip
        if class_id in _LACKED_BY_TARGET.get(profile.fusion.target, ()):
            return f"fusion.target = {profile.fusion.target}"
        if class_id == "elementwise_chains":
            return self._first_set("backend.metal.unfuse_regions", "backend.cpu.unfuse_regions")
        return None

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
