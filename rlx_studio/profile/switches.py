"""Class switches, and their precedence: global, for a phase, for a site, or for both."""

from collections.abc import Mapping
from typing import NamedTuple, Self

from rlx_studio.errors import StudioError, unknown
from rlx_studio.profile.registry import find_class

PHASES = ("prefill", "decode")


class Switch(NamedTuple):
    class_id: str
    phase: str | None = None
    site: str | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        """`CLASS`, then `:PHASE` or `@SITE` or both, in either order."""
        head, at, site = text.partition("@")
        name, colon, phase = head.partition(":")
        if not colon and site.rpartition(":")[2] in PHASES:
            site, colon, phase = site.rpartition(":")
        if colon and phase not in PHASES:
            raise unknown("phase", phase, PHASES)
        if at and not site:
            raise StudioError(f"{text!r} names no site; `inspect --json` lists them")
        return cls(find_class(name).id, phase or None, site or None)

    def __str__(self) -> str:
        phase = f" in {self.phase}" if self.phase else ""
        site = f" at {self.site}" if self.site else ""
        return find_class(self.class_id).label + site + phase


SwitchValues = Mapping[Switch, bool]


def in_order(switches: SwitchValues) -> tuple[tuple[Switch, bool], ...]:
    """One order for the same switches, however they were arrived at."""
    return tuple(sorted(switches.items(), key=lambda item: [part or "" for part in item[0]]))


def is_on(switches: SwitchValues, name: str, phase: str | None, site: str | None) -> bool:
    """The most specific switch that applies, or else the class's default."""
    found = find_class(name)
    if switches:
        at_site = ((phase, site), (None, site)) if site else ()
        for where in (*at_site, (phase, None), (None, None)):
            if (on := switches.get(Switch(found.id, *where))) is not None:
                return on
    return found.default


def switched(switches: SwitchValues, switch: Switch, on: bool) -> SwitchValues:
    """`switches` with one set, or left out where it would only repeat what holds anyway."""
    class_id, phase, site = switch
    others = {other: state for other, state in switches.items() if other != switch}
    phases = (None, *PHASES) if site and not phase else (phase,)
    changed = {**others, switch: on}
    idle = all(
        is_on(others, class_id, each, site) == is_on(changed, class_id, each, site)
        for each in phases
    )
    return others if idle else changed
