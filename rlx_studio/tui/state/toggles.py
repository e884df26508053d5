"""Toggles: what flipping a switch, or following a reason's proposal, does to a profile."""

from collections.abc import Iterable
from typing import NamedTuple

from rlx_studio.compiler.fusion.decision import Decision
from rlx_studio.profile.compile_profile import CompileProfile
from rlx_studio.profile.fields import find_field
from rlx_studio.profile.registry import find_class
from rlx_studio.views.tables.decisions import Sites
from rlx_studio.views.text import distinct


class Flip(NamedTuple):
    class_id: str
    phase: str
    """The phase on the screen, in which the flip must show."""
    sites: tuple[str, ...] = ()
    this_phase_only: bool = False

    def turns_on(self, profile: CompileProfile) -> bool:
        return not profile.is_on(self.class_id, self.phase, self.sites[0] if self.sites else None)

    def missing(self, profile: CompileProfile) -> tuple[str, ...]:
        """The classes that are off, though the flip turns on one that needs them."""
        needs = _all_needs(self.class_id) if self.turns_on(profile) else ()
        return tuple(needed for needed in needs if not profile.is_on(needed, self.phase))

    def applied(self, profile: CompileProfile, with_needs: bool = False) -> CompileProfile:
        on = self.turns_on(profile)
        for needed in self.missing(profile) if with_needs else ():
            profile = self._set(profile, needed, True, None)
        for site in self.sites or (None,):
            profile = self._set(profile, self.class_id, on, site)
        return profile

    def _set(
        self, profile: CompileProfile, name: str, on: bool, site: str | None
    ) -> CompileProfile:
        """In both phases, unless this one has a switch of its own that would beat that."""
        both = profile.with_class(name, on, site=site)
        if both.is_on(name, self.phase, site) == on and not self.this_phase_only:
            return both
        return profile.with_class(name, on, phase=self.phase, site=site)


def remedied(
    sites: Sites, decisions: Iterable[Decision], phase: str, profile: CompileProfile
) -> CompileProfile:
    """A class is switched as a whole, and at any site here that has a switch of its own."""
    assert sites.remedy
    on, off, reset = sites.remedy
    if reset:
        profile = profile.with_setting(reset, find_field(reset).default)
    near = [x for x in decisions if not sites.origin.isdisjoint(x.origin)]
    for class_id in (*on, *off):
        for where in ((), *((x.site,) for x in near if x.class_id == class_id)):
            flip = Flip(class_id, phase, where)
            if flip.turns_on(profile) == (class_id in on):
                profile = flip.applied(profile, with_needs=True)
    return profile


def _all_needs(class_id: str) -> tuple[str, ...]:
    return distinct(
        x for needed in find_class(class_id).needs for x in (needed, *_all_needs(needed))
    )
