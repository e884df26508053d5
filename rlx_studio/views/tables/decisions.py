"""Fusion's decisions, with those that repeat from layer to layer folded into one."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from rich.table import Column, Table
from rich.text import Text

from rlx_studio.compiler.fusion.decision import Remedy, Status
from rlx_studio.compiler.layers.folded import RepeatedDecision
from rlx_studio.ir.regions import layer_of
from rlx_studio.profile.fields import find_field, spell
from rlx_studio.profile.registry import CLASSES, FusionClass, find_class
from rlx_studio.sanitise import plain
from rlx_studio.views.layers import in_any_layer, spanning
from rlx_studio.views.text import tallied, times

MARKS = {
    Status.FIRED: ("✓", "green"),
    Status.OFF: ("○", "dim"),
    Status.DECLINED: ("✗", "red"),
    Status.BLOCKED: ("!", "yellow"),
    Status.SUPERSEDED: ("→", "blue"),
    Status.MISSED: ("?", "magenta"),
}
CURIOUS_FIRST = (
    Status.MISSED,
    Status.DECLINED,
    Status.BLOCKED,
    Status.SUPERSEDED,
    Status.OFF,
    Status.FIRED,
)


class Sites(NamedTuple):
    """The same decision, made in one layer or in many."""

    class_id: str
    status: Status
    site: str
    reason: str
    members: tuple[str, ...]
    repeats: int
    origin: frozenset[int]
    decisions: tuple[RepeatedDecision, ...]
    remedy: Remedy | None

    @property
    def keys(self) -> tuple[str, ...]:
        """The site in each layer, as a profile names it."""
        keys = (site for each in self.decisions for site in each.sites)
        return tuple(sorted(keys, key=lambda key: layer_of(key) or 0))


def fold_decisions(decisions: Iterable[RepeatedDecision]) -> list[Sites]:
    """In the order of the graph."""
    alike: dict[object, list[RepeatedDecision]] = defaultdict(list)
    for each in sorted(decisions, key=lambda each: each.decision.origin[-1:]):
        decision = each.decision
        wording = (decision.scope, decision.role, decision.reason, *decision.members)
        alike[decision.class_id, decision.status, *map(in_any_layer, wording)].append(each)
    return [_fold(group) for group in alike.values()]


def answer_first(status: Status) -> int:
    """A sort key: what fired, was declined or was missed; then what gave way; then what is off."""
    return {Status.BLOCKED: 1, Status.SUPERSEDED: 1, Status.OFF: 2}.get(status, 0)


def _fold(group: list[RepeatedDecision]) -> Sites:
    first, repeats = group[0].decision, sum(each.repeats for each in group)
    wording = in_any_layer if repeats > 1 else str
    site = spanning(first.site, (layer for each in group for layer in each.layers))
    whole_step = find_class(first.class_id).whole_step
    return Sites(
        first.class_id,
        first.status,
        "the whole step" if whole_step else site,
        wording(first.reason),
        () if whole_step else tuple(map(wording, first.members)),
        repeats,
        frozenset[int]().union(*[each.origin for each in group]),
        tuple(group),
        first.remedy,
    )


def caveats(fusion_class: FusionClass) -> list[str]:
    return ["substitute"] * (fusion_class.support == "substitute") + ["lossy"] * fusion_class.lossy


def class_title(class_id: str) -> str:
    fusion_class = find_class(class_id)
    warnings = ", ".join(caveats(fusion_class))
    return f"{fusion_class.name} ({warnings})" if warnings else fusion_class.name


def status_mark(status: Status) -> Text:
    return Text(*MARKS[status])


def describe_sites(sites: Sites) -> Text:
    return Text("\n").join((place_of(sites), outcome_of(sites)))


def place_of(sites: Sites) -> Text:
    text = Text.assemble((class_title(sites.class_id), "bold"), "  ", plain(sites.site))
    return text.append(f" {times(sites.repeats)}", "cyan") if sites.repeats > 1 else text


def outcome_of(sites: Sites) -> Text:
    """What was merged, or why it was not. Classes are called as their switches are."""
    if sites.status is Status.FIRED:
        return Text(plain(_list_members(sites.members)), "dim")
    reason, (_, style) = plain(sites.reason), MARKS[sites.status]
    if sites.status is Status.OFF:
        return Text(reason, style)
    if sites.status not in (Status.DECLINED, Status.MISSED):
        names = {entry.id: entry.name for entry in CLASSES}
        reason = re.sub(r"\w+", lambda word: names.get(word[0], word[0]), reason)
    return Text.assemble((sites.status.value, style), f": {reason}" if reason else "")


def hindrance(sites: Sites) -> Text:
    """`outcome_of` without the status, for a narrow place."""
    return Text(outcome_of(sites).plain.removeprefix(f"{sites.status.value}: "), "dim")


def remedy_in_words(remedy: Remedy) -> str:
    if remedy.reset:
        return f"sets {remedy.reset} = {spell(find_field(remedy.reset).default)}"
    classes = " and ".join(map(class_title, remedy.on or remedy.off))
    return f"switches {classes} {'on' if remedy.on else 'off'}"


def _list_members(titles: Iterable[str]) -> str:
    """The parts of an expanded op share a role, which is given once: `norm(mul ×2, rsqrt)`."""
    roles: dict[str, list[str]] = defaultdict(list)
    for title in titles:
        roles[title.partition(":")[0]].append(title.rpartition(":")[2])
    return ", ".join(f"{role}({tallied(ops)})" if ops[1:] else role for role, ops in roles.items())


def count_statuses(decisions: Iterable[RepeatedDecision]) -> Counter[Status]:
    counts = Counter[Status]()
    for each in decisions:
        counts[each.decision.status] += each.repeats
    return counts


def status_counts(decisions: Iterable[RepeatedDecision]) -> str:
    counts = count_statuses(decisions)
    listed = [f"{counts[status]} {status}" for status in Status if counts[status]]
    return " · ".join(listed) or "no class has a site"


def decision_table(decisions: Iterable[RepeatedDecision]) -> Table:
    table = Table.grid(Column(width=2), Column(overflow="fold"))
    for sites in sorted(fold_decisions(decisions), key=lambda x: answer_first(x.status)):
        table.add_row(status_mark(sites.status), describe_sites(sites))
    return table
