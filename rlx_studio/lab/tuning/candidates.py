"""Candidates: the changes that a search may try. Each applies to the best profile by then."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial, reduce
from itertools import combinations
from typing import NamedTuple

from rlx_studio.compiler.compilation import Compilation
from rlx_studio.compiler.fusion.regrouping import edges, op_names
from rlx_studio.ir.leaves import State
from rlx_studio.lab.class_switches import is_active, switched
from rlx_studio.lab.context import Context
from rlx_studio.profile.compile_profile import CompileProfile
from rlx_studio.profile.fields import LOSSY_SETTINGS, find_field, spell
from rlx_studio.profile.registry import find_class
from rlx_studio.profile.regrouping import Regrouping

_HINDRANCES = (
    "fusion.skip",
    "backend.metal.skip_fusion",
    "backend.metal.unfuse_regions",
    "backend.cpu.unfuse_regions",
    "passes.dce",
    "passes.constant_folding",
)
"""The keys that hold the compiler back unless they are at their defaults."""


class Candidate(NamedTuple):
    name: str
    apply: Callable[[CompileProfile], CompileProfile]
    parts: tuple["Candidate", ...] = ()


def together(*moves: Candidate) -> Candidate:
    name = " + ".join(move.name for move in moves)
    return Candidate(name, lambda start: reduce(lambda x, move: move.apply(x), moves, start), moves)


def setting_moves(profile: CompileProfile, lossy: bool) -> Iterator[Candidate]:
    defaults = ((key, find_field(key).default) for key in _HINDRANCES)
    freeing = [setting(key, value) for key, value in defaults if profile.get(key) != value]
    if len(freeing) > 1:
        yield together(*freeing)
    yield from freeing
    if any(not on for _, on in profile.switches):
        yield Candidate("no class switched off", _without_offs)
    if lossy:
        yield from (setting(key, x) for key, x in LOSSY_SETTINGS if profile.get(key) != x)


def class_moves(context: Context, profile: CompileProfile, lossy: bool) -> list[Candidate]:
    """Each class with a site, the other way. Those that are off come first: they promise more."""
    return list(_flips(context, context.compile(profile), lossy).values())


def pair_moves(context: Context, profile: CompileProfile, lossy: bool) -> Iterator[Candidate]:
    """Two that are off, and then two whose sites meet: one may make room for the other."""
    compilation = context.compile(profile)
    flips, places = _flips(context, compilation, lossy), defaultdict[str, set[int]](set)
    for decision in compilation.decisions:
        places[decision.class_id].update(decision.origin)
    active = {class_id: is_active(compilation, class_id) for class_id in flips}
    for a, b in sorted(combinations(flips, 2), key=lambda x: active[x[0]] + active[x[1]]):
        if places[a] & places[b] or not (active[a] or active[b]):
            yield together(flips[a], flips[b])


def join_moves(context: Context, profile: CompileProfile) -> Iterator[Candidate]:
    """Each pair of launches with an edge between them. The driver declines the illegal joins, which
    leaves the program as it was, so only the legal ones are raced."""
    folded = context.compile(profile).folded
    names = op_names(folded.fused)
    launches = {node: x.nodes for x in folded.assembly.launches for node in x.nodes}
    pairs = {
        (launches[a], launches[b]): (names[a], names[b])
        for a, b in edges(folded.fused)
        if a in launches and b in launches and launches[a] != launches[b]
    }
    phase = str(context.workload.phase) if context.model.generates else ""
    for ops in dict.fromkeys(pairs.values()):
        join = Regrouping("join", ops, phase)
        yield Candidate(str(join), partial(CompileProfile.with_experiment, new=join))


def _flips(context: Context, compilation: Compilation, lossy: bool) -> dict[str, Candidate]:
    sited = dict.fromkeys(decision.class_id for decision in compilation.decisions)
    active = {class_id: is_active(compilation, class_id) for class_id in sited}
    return {
        class_id: Candidate(
            f"{find_class(class_id).label} {'off' if active[class_id] else 'on'}",
            partial(_flipped, context, class_id, not active[class_id]),
        )
        for class_id in sorted(sited, key=active.__getitem__)
        if lossy or active[class_id] or not _brings_loss(class_id)
    }


def _brings_loss(class_id: str) -> bool:
    entry = find_class(class_id)
    return entry.brings_loss or any(map(_brings_loss, entry.needs))


def _flipped(context: Context, class_id: str, on: bool, profile: CompileProfile) -> CompileProfile:
    """In this phase alone, unless it changes the form of a cache, which both phases share."""
    if context.model.generates:
        narrow = switched(profile, class_id, on, context.workload.phase)
        if _caches(context.compile(narrow)) == _caches(context.compile(profile)):
            return narrow
    return switched(profile, class_id, on, None)


def _caches(compilation: Compilation) -> set[State]:
    return {buffer.state for buffer in compilation.program.buffers if buffer.state}


def setting(key: str, value: bool | str | float) -> Candidate:
    return Candidate(
        f"{key}={spell(value)}", partial(CompileProfile.with_setting, key=key, value=value)
    )


def _without_offs(profile: CompileProfile) -> CompileProfile:
    return replace(profile, switches=tuple(each for each in profile.switches if each[1]))
