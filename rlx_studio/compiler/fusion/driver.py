"""Applies every rule. It alone checks legality, and it records a decision for every site."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from rlx_studio.compiler.fusion.decision import FIRED, Decision, Status, Verdict, taken_by
from rlx_studio.compiler.fusion.groups import Groups
from rlx_studio.compiler.fusion.merging import Merger
from rlx_studio.compiler.fusion.replacement import replace_sites
from rlx_studio.compiler.fusion.rule import Move, Rule
from rlx_studio.compiler.fusion.sites import Site, find_sites
from rlx_studio.compiler.kernels.dataflow import dataflow
from rlx_studio.compiler.passes import GRAPHS_KEPT
from rlx_studio.compiler.settings import Settings
from rlx_studio.ir.graph import Graph


class Fusion(NamedTuple):
    groups: Groups
    decisions: tuple[Decision, ...]


def fuse(mir: Graph, settings: Settings, rules: Sequence[Rule]) -> Fusion:
    """`rules` are in order of priority: a specific class before any that is more general."""
    driver = _Driver(settings, tuple(rules))
    graph = driver.replace(driver.replace(mir, Move.RECOGNISE), Move.REWRITE)
    groups = Groups(dataflow(graph, driver.inline(graph), settings.storage))
    driver.merge(groups)
    driver.report_hidden_sites(mir)
    return Fusion(groups, tuple(sorted(driver.decisions, key=lambda decision: decision.origin)))


@lru_cache(GRAPHS_KEPT)
def rules_for(rules: tuple[Rule, ...], *moves: Move) -> tuple[Rule, ...]:
    return tuple(rule for rule in rules if rule.move in moves)


class _Driver:
    def __init__(self, settings: Settings, rules: tuple[Rule, ...]) -> None:
        self.settings = settings
        self.rules = rules
        self.decisions: list[Decision] = []
        self.left_in_parts = False

    def replace(self, graph: Graph, move: Move) -> Graph:
        sites = self._sites(graph, move)
        refusals = [self._refusal(site) for site in sites]
        self.left_in_parts |= move is Move.RECOGNISE and any(refusals)
        verdicts = list(_judge_replacements(graph, sites, refusals.__getitem__))
        for site, verdict in zip(sites, verdicts, strict=True):
            self._record(site, verdict)
        return replace_sites(graph, _fired(sites, verdicts))

    def inline(self, graph: Graph) -> frozenset[tuple[int, str]]:
        inlined = set()
        for site in self._sites(graph, Move.INLINE):
            verdict = self._refusal(site) or FIRED
            self._record(site, verdict)
            if verdict is FIRED:
                inlined |= {(node, site.rule.class_id) for node in site.match.nodes}
        return frozenset(inlined)

    def merge(self, groups: Groups) -> None:
        merger = Merger(groups)
        for site in self._sites(groups.flow.graph, Move.MERGE):
            if refusal := self._refusal(site):
                merger.reserve(site)
            self._record(site, refusal or merger.attempt(site))

    def report_hidden_sites(self, mir: Graph) -> None:
        """A composite left in parts hides the sites that rest on it: say that they are blocked."""
        if not self.left_in_parts:
            return
        composites = self._sites(mir, Move.RECOGNISE)
        verdicts = list(_judge_replacements(mir, composites, lambda _: None))
        whole = replace_sites(mir, _fired(composites, verdicts))
        decided = {(decision.class_id, decision.site) for decision in self.decisions}
        for site in self._sites(whole, Move.MERGE):
            if (site.rule.class_id, site.key) not in decided and (refusal := self._refusal(site)):
                self._record(site, refusal)

    def _sites(self, graph: Graph, move: Move) -> tuple[Site, ...]:
        return find_sites(graph, rules_for(self.rules, move))

    def _refusal(self, site: Site) -> Verdict | None:
        return self.settings.refusal(site.rule.class_id, site.key)

    def _record(self, site: Site, verdict: Verdict) -> None:
        class_id, (status, reason) = site.rule.class_id, verdict
        self.decisions.append(
            Decision(class_id, status, site.scope, site.role, reason, site.members, site.origin)
        )


def _fired(sites: Sequence[Site], verdicts: Sequence[Verdict]) -> tuple[Site, ...]:
    return tuple(site for site, verdict in zip(sites, verdicts, strict=True) if verdict is FIRED)


def _judge_replacements(
    graph: Graph, sites: Sequence[Site], refusal: Callable[[int], Verdict | None]
) -> Iterator[Verdict]:
    owners: dict[int, str] = {}
    for index, site in enumerate(sites):
        nodes = site.match.nodes
        if refused := refusal(index):
            yield refused
        elif owner := next((owners[node] for node in nodes if node in owners), None):
            yield taken_by(owner)
        elif leak := _outside_reader(graph, nodes):
            yield Verdict(Status.DECLINED, leak)
        else:
            owners |= dict.fromkeys(nodes, site.rule.class_id)
            yield FIRED


def _outside_reader(graph: Graph, nodes: tuple[int, ...]) -> str | None:
    for node in nodes[:-1]:
        if node in graph.outputs:
            return f"{graph[node].title} is an output of the graph"
        for reader in graph.readers[node]:
            if reader not in nodes:
                return f"{graph[node].title} is also read by {graph[reader].title}"
    return None
