"""Class switches for studies: turning a class wholly on or off, and reading what classes did."""

from collections import Counter
from dataclasses import replace

from rlx_studio.compiler.compilation import Compilation
from rlx_studio.compiler.fusion.decision import Status
from rlx_studio.profile.compile_profile import CompileProfile


def fired(compilation: Compilation) -> Counter[str]:
    return Counter(x.class_id for x in compilation.decisions if x.status is Status.FIRED)


def is_active(compilation: Compilation, class_id: str) -> bool:
    """Whether the class is free to fire anywhere, even if it then does not."""
    held_back = (Status.OFF, Status.BLOCKED, Status.MISSED)
    return any(x.class_id == class_id and x.status not in held_back for x in compilation.decisions)


def switched(profile: CompileProfile, class_id: str, on: bool, phase: str | None) -> CompileProfile:
    """At every site in a phase, or in all, with what it needs. Narrower switches give way."""
    kept = tuple(
        (switch, state)
        for switch, state in profile.switches
        if switch.class_id != class_id or (phase and switch.phase != phase)
    )
    profile = replace(profile, switches=kept)
    profile = (
        profile.with_class_and_needs(class_id, phase=phase)
        if on
        else profile.with_class(class_id, False, phase=phase)
    )
    for switch, _ in kept:
        if switch.class_id == class_id and switch.site and not switch.phase:
            profile = profile.with_class(class_id, on, phase=phase, site=switch.site)
    return profile
