"""Fusion's decisions, with those that repeat from layer to layer folded into one."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from rich.table import Column, Table
from rich.text import Text

from rlx_studio.compiler.fusion.decision import Decision, Status
from rlx_studio.profile.registry import FusionClass, find_class
from rlx_studio.views.layers import in_any_layer, spanning
from rlx_studio.views.text import plain, tallied, times

MARKS = {
    Status.FIRED: ("✓", "green"),
    Status.OFF: ("○", "dim"),
    Status.DECLINED: ("✗", "red"),
    Status.BLOCKED: ("!", "yellow"),
    Status.SUPERSEDED: ("→", "blue"),
}


class Sites(NamedTuple):
    """The same decision, made in one layer or in many."""

    class_id: str
    status: Status
    site: str
    reason: str
    members: tuple[str, ...]
    repeats: int
    origin: frozenset[int]
    keys: tuple[str, ...]
    """The site in each layer, as a profile names it."""


def fold_decisions(decisions: Iterable[Decision]) -> list[Sites]:
    """In the order of the graph."""
    alike: dict[object, list[Decision]] = defaultdict(list)
    for decision in sorted(decisions, key=lambda decision: max(decision.origin, default=0)):
        wording = (decision.site, decision.reason, *decision.members)
        alike[decision.class_id, decision.status, *map(in_any_layer, wording)].append(decision)
    return [_fold(group) for group in alike.values()]


def _fold(group: list[Decision]) -> Sites:
    first = group[0]
    wording = in_any_layer if len(group) > 1 else str
    return Sites(
        first.class_id,
        first.status,
        spanning(decision.site for decision in group),
        wording(first.reason),
        tuple(map(wording, first.members)),
        len(group),
        frozenset(node for decision in group for node in decision.origin),
        tuple(decision.site for decision in group),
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
    """The class and the place; then what was merged, or why it was not."""
    text = Text.assemble((class_title(sites.class_id), "bold"), "  ", plain(sites.site))
    if sites.repeats > 1:
        text.append(f" {times(sites.repeats)}", "cyan")
    text.append("\n")
    if sites.status is Status.FIRED:
        return text.append(plain(_list_members(sites.members)), "dim")
    text.append(sites.status.value, MARKS[sites.status][1])
    return text.append(f": {plain(sites.reason)}" if sites.reason else "")


def _list_members(titles: Iterable[str]) -> str:
    """The parts of an expanded op share a role, which is given once: `norm(mul ×2, rsqrt)`."""
    roles: dict[str, list[str]] = defaultdict(list)
    for title in titles:
        roles[title.partition(":")[0]].append(title.rpartition(":")[2])
    return ", ".join(f"{role}({tallied(ops)})" if ops[1:] else role for role, ops in roles.items())


def status_counts(decisions: Iterable[Decision]) -> str:
    counts = Counter(decision.status for decision in decisions)
    listed = [f"{counts[status]} {status}" for status in Status if counts[status]]
    return " · ".join(listed) or "no class has a site"


def decision_table(decisions: Iterable[Decision]) -> Table:
    table = Table.grid(Column(width=2), Column(overflow="fold"))
    for sites in fold_decisions(decisions):
        table.add_row(status_mark(sites.status), describe_sites(sites))
    return table
