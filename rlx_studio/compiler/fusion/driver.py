"""The fusion driver: applies every rule, checks legality and records a decision for each site."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from rlx_studio.compiler.cache import GRAPH_CACHE_SIZE
from rlx_studio.compiler.fusion.decision import (
    FIRED,
    Decision,
    Outcome,
    Status,
    reserved_for,
    taken_by,
)
from rlx_studio.compiler.fusion.groups import Groups
from rlx_studio.compiler.fusion.merging import Merger
from rlx_studio.compiler.fusion.regrouping import regrouping_sites
from rlx_studio.compiler.fusion.replacement import mark_parts, replace_sites, take_apart
from rlx_studio.compiler.fusion.rule import Match, Move, Rule, StepOption
from rlx_studio.compiler.fusion.sites import Site, find_sites
from rlx_studio.compiler.fusion.switches import Switches
from rlx_studio.compiler.kernels.dataflow import dataflow
from rlx_studio.ir.graph import Graph
from rlx_studio.profile.registry import find_class


class Fusion(NamedTuple):
    groups: Groups
    decisions: tuple[Decision, ...]
    marks: dict[tuple[str, str], tuple[str, ...]]
    """By scope and role, the classes that fired there without changing a node."""
    options: StepOption


def fuse(mir: Graph, settings: Switches, rules: Sequence[Rule]) -> Fusion:
    """`rules` are in order of priority: a specific class before any that is more general."""
    driver = _Driver(settings, tuple(rules))
    graph = driver.recognise(mir)
    for rule in rules_for(driver.rules, Move.REWRITE):
        graph = driver.rewrite(graph, rule)
    groups = Groups(dataflow(graph, driver.inline(graph), settings.storage))
    driver.merge(groups)
    driver.report_hidden_sites(mir)
    decisions = tuple(sorted(driver.decisions, key=lambda decision: decision.origin))
    return Fusion(groups, decisions, driver.marks, driver.options)


@lru_cache(GRAPH_CACHE_SIZE)
def rules_for(rules: tuple[Rule, ...], *moves: Move) -> tuple[Rule, ...]:
    return tuple(rule for rule in rules if rule.move in moves)


class _Driver:
    def __init__(self, settings: Switches, rules: tuple[Rule, ...]) -> None:
        self.settings = settings
        self.rules = rules
        self.decisions: list[Decision] = []
        self.marks: dict[tuple[str, str], tuple[str, ...]] = {}
        self.options = StepOption.NONE
        self.left_in_parts = False
        self._kept: dict[tuple[str, tuple[str, ...]], str] = {}
        """Sites of several nodes that a class keeps as they are: no later rewrite takes them."""

    def recognise(self, graph: Graph) -> Graph:
        sites = self._sites(graph, Move.RECOGNISE)
        refusals = [self._refusal(site) for site in sites]
        self.left_in_parts = any(refusals)
        fired = self._decide(sites, _judge_replacements(graph, sites, refusals))
        refused = tuple(site for site, refusal in zip(sites, refusals, strict=True) if refusal)
        return replace_sites(mark_parts(graph, refused), fired)

    def rewrite(self, graph: Graph, rule: Rule) -> Graph:
        sites = find_sites(graph, (rule,))
        refusals = [self._refusal(site) or self._kept_by_another(site) for site in sites]
        fired = self._decide(sites, _judge_replacements(graph, sites, refusals))
        for site in () if find_class(rule.class_id).whole_step else fired:
            if not site.match.into and not site.match.replacement:
                key = site.scope, site.role.partition("#")[0]
                self.marks[key] = (*self.marks.get(key, ()), rule.class_id)
                if len(site.members) > 1:
                    self._kept[site.key, site.members] = rule.class_id
        if rule.otherwise:
            return take_apart(graph, tuple(x for x, no in zip(sites, refusals, strict=True) if no))
        return replace_sites(graph, fired)

    def inline(self, graph: Graph) -> frozenset[tuple[int, str]]:
        owners, inlined = dict[int, str](), set[tuple[int, str]]()
        for site in self._sites(graph, Move.INLINE):
            (node,), class_id = site.match.nodes, site.rule.class_id
            outcome, owner = self._refusal(site) or FIRED, owners.setdefault(node, class_id)
            if outcome is FIRED and owner != class_id:
                outcome = taken_by(owner) if (node, owner) in inlined else reserved_for(owner)
            self._record(site, outcome)
            if outcome is FIRED:
                inlined.add((node, class_id))
        return frozenset(inlined)

    def merge(self, groups: Groups) -> None:
        """Cuts hold every class back. Joins come last, and take launches as classes left them."""
        merger = Merger(groups)
        cuts = self._requested(groups.flow.graph, "cut")
        for site in cuts:
            if not self._refusal(site):
                merger.keep_apart(site)
        for site in self._sites(groups.flow.graph, Move.MERGE):
            refusal = self._refusal(site)
            if (
                refusal
                and refusal.status is Status.OFF
                and not self.settings.missing_prerequisite(site.rule.class_id)
            ):
                merger.reserve(site.rule.class_id, site.match.nodes, site.rule.chains)
            self._record(site, refusal or merger.attempt(site))
        for site in self._requested(groups.flow.graph, "join"):
            self._record(site, self._refusal(site) or merger.join(site))
        for site in cuts:
            self._record(site, self._refusal(site) or merger.outcome_of_cut(site))

    def report_hidden_sites(self, mir: Graph) -> None:
        """A composite left in parts hides the sites that rest on it: say that they are blocked."""
        if not self.left_in_parts:
            return
        composites = self._sites(mir, Move.RECOGNISE)
        outcomes = _judge_replacements(mir, composites, [None] * len(composites))
        whole = replace_sites(mir, _fired(composites, outcomes))
        decided = {(decision.class_id, decision.site) for decision in self.decisions}
        for site in self._sites(whole, Move.REWRITE, Move.INLINE, Move.MERGE):
            if (site.rule.class_id, site.key) not in decided and (refusal := self._refusal(site)):
                self._record(site, refusal)

    def _sites(self, graph: Graph, *moves: Move) -> tuple[Site, ...]:
        return find_sites(graph, rules_for(self.rules, *moves))

    def _requested(self, graph: Graph, kind: str) -> list[Site]:
        requests = (x for x in self.settings.profile.regroupings if x.holds_in(self.settings.phase))
        return [site for x in requests if x.kind == kind for site in regrouping_sites(graph, x)]

    def _refusal(self, site: Site) -> Outcome | None:
        refusal = self.settings.refusal(site.rule.class_id, site.key, site.match.needs)
        if refusal is None and site.match.decline_reason:
            return Outcome(Status.DECLINED, site.match.decline_reason)
        return refusal

    def _kept_by_another(self, site: Site) -> Outcome | None:
        keeper = self._kept.get((site.key, site.members))
        return taken_by(keeper) if keeper else None

    def _decide(self, sites: Sequence[Site], judged: Iterable[Outcome]) -> tuple[Site, ...]:
        outcomes = list(judged)
        for site, outcome in zip(sites, outcomes, strict=True):
            self._record(site, outcome)
        return _fired(sites, outcomes)

    def _record(self, site: Site, outcome: Outcome) -> None:
        class_id, (status, reason, remedy) = site.rule.class_id, outcome
        if site.rule.option and status is Status.FIRED:
            self.options |= site.rule.option
        self.decisions.append(
            Decision(
                class_id, status, site.scope, site.role, reason, site.members, site.origin, remedy
            )
        )


def _fired(sites: Sequence[Site], outcomes: Iterable[Outcome]) -> tuple[Site, ...]:
    return tuple(site for site, outcome in zip(sites, outcomes, strict=True) if outcome is FIRED)


def _judge_replacements(
    graph: Graph, sites: Sequence[Site], refusals: Sequence[Outcome | None]
) -> Iterator[Outcome]:
    owners: dict[int, str] = {}
    for site, refused in zip(sites, refusals, strict=True):
        nodes = site.match.nodes if site.match.replacement else site.match.nodes[-1:]
        if refused:
            yield refused
        elif owner := next((owners[node] for node in nodes if node in owners), None):
            yield taken_by(owner)
        elif site.match.replacement and (leak := _outside_reader(graph, site.match)):
            yield Outcome(Status.DECLINED, leak)
        else:
            owners |= dict.fromkeys(nodes, site.rule.class_id)
            yield FIRED


def _outside_reader(graph: Graph, match: Match) -> str | None:
    """A replacement drops all of its nodes but the last, so nothing that stays may read them."""
    nodes = match.nodes
    for node in nodes[:-1]:
        if node in match.operands:
            return f"{graph[node].title} is both a part of it and one of its operands"
        if node in graph.outputs:
            return f"{graph[node].title} is an output of the graph"
        for reader in graph.readers[node]:
            if reader not in nodes:
                return f"{graph[node].title} is also read by {graph[reader].title}"
    return None
