"""Tuning for upstream RLX: which of its switches bear on a model, and the moves that flip them."""

from collections.abc import Iterator
from functools import partial

from rlx_studio.lab.class_switches import fired
from rlx_studio.lab.context import Context
from rlx_studio.lab.tuning.candidates import Candidate
from rlx_studio.profile.compile_profile import CompileProfile
from rlx_studio.profile.fields import spell
from rlx_studio.profile.sidecar import sidecar_name
from rlx_studio.profile.upstream import (
    KEEP_REGIONS,
    REGIONS,
    WHEN_OFF,
    UpstreamModel,
    upstream_rules,
)


def upstream_model(context: Context) -> UpstreamModel:
    """Sites are found with every pass of upstream's on, and none of Studio's to take them first."""
    every = upstream_rules(CompileProfile())
    compilation = context.compile_graph(context.hir, _switched(REGIONS, True, every))
    sidecar = sidecar_name(context.model.preset(context.workload))
    return UpstreamModel(frozenset(fired(compilation)), sidecar)


def upstream_moves(model: UpstreamModel, lossy: bool, best: CompileProfile) -> Iterator[Candidate]:
    """Each holds for both phases, as a sidecar and an environment do."""
    for class_id in filter(model.classes.__contains__, WHEN_OFF):
        on = not best.is_on(class_id)
        name = f"{WHEN_OFF[class_id].name}={int(not on)}"
        yield Candidate(name, partial(_switched, (class_id,), on))
    if model.classes.intersection(REGIONS):
        on = not best.is_on(REGIONS[0])
        yield Candidate(f"{KEEP_REGIONS.name}={int(on)}", partial(_switched, REGIONS, on))
    settings: dict[str, bool | str] = {"fusion.skip": not best.fusion.skip}
    if lossy:
        settings["precision.mixed"] = "none" if best.precision.mixed == "auto" else "auto"
    for key, value in settings.items():
        change = partial(CompileProfile.with_setting, key=key, value=value)
        yield Candidate(f"{key}={spell(value)}", change)


def _switched(classes: tuple[str, ...], on: bool, profile: CompileProfile) -> CompileProfile:
    """Upstream cannot merge q, k and v while it keeps gate and up apart."""
    follows = {("merged_gate_up", False): "merged_qkv", ("merged_qkv", True): "merged_gate_up"}
    for class_id in (*classes, follows.get((classes[0], on), classes[0])):
        profile = profile.with_class(class_id, on)
    return profile
