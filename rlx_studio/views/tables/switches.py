"""A profile's switches and settings in a few words."""

from collections import defaultdict
from collections.abc import Iterable

from rlx_studio.ir.regions import layer_of
from rlx_studio.profile.compile_profile import CompileProfile
from rlx_studio.profile.fields import FIELDS, OWN_FIELDS, spell
from rlx_studio.profile.switches import Switch
from rlx_studio.profile.weight_mix import WeightMix
from rlx_studio.views.layers import in_any_layer, spanning
from rlx_studio.views.tables.decisions import class_title
from rlx_studio.views.text import counted


def switch_phrases(switches: Iterable[tuple[Switch, bool]]) -> list[str]:
    """The same site of several layers is given once: `AddNorm off at layer0-29/post_norm`."""
    alike: dict[tuple[Switch, bool], list[str]] = defaultdict(list)
    for switch, on in switches:
        site = switch.site or ""
        alike[switch._replace(site=in_any_layer(site)), on].append(site)
    return [
        f"{class_title(class_id)} {'on' if on else 'off'}"
        + (f" at {spanning(sites[0], _layers(sites))}" if site else "")
        + (f" in {phase}" if phase else "")
        for ((class_id, phase, site), on), sites in alike.items()
    ]


def _layers(sites: Iterable[str]) -> list[int]:
    return [layer for layer in map(layer_of, sites) if layer is not None]


def _format_changes(before: WeightMix, after: WeightMix) -> list[str]:
    added = [x for x in after.formats if x not in before.formats]
    if len(added) == 1:
        return [f"{added[0].pattern} in {added[0].format}"]
    count = len(added) or len(set(before.formats) - set(after.formats))
    return [counted(count, "weight format")] if count else []


def changes(before: CompileProfile, after: CompileProfile) -> list[str]:
    """What `after` has that `before` has not."""
    keys = (field.key for field in FIELDS + OWN_FIELDS)
    settings = [f"{x} = {spell(after.get(x))}" for x in keys if after.get(x) != before.get(x)]
    schedules = dict(set(before.schedules) ^ set(after.schedules))
    settings += [counted(len(schedules), "kernel schedule")] * bool(schedules)
    settings += [str(x) for x in after.experiments if x not in before.experiments]
    present = set(map(str, after.experiments))
    settings += [f"without {x}" for x in before.experiments if str(x) not in present]
    settings += _format_changes(before.mix, after.mix)
    touched = dict.fromkeys(x for x, _ in set(before.switches) ^ set(after.switches))
    ordered = sorted(touched, key=str)
    return settings + switch_phrases((x, after.is_on(*x)) for x in ordered)
