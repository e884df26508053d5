"""Merging: whether a site's nodes may share a launch, given the merges that came before it."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from rlx_studio.compiler.fusion.decision import FIRED, Outcome, Status, reserved_for, taken_by
from rlx_studio.compiler.fusion.groups import Group, Groups
from rlx_studio.compiler.fusion.sites import Site
from rlx_studio.compiler.kernels.expressions import FormingError, LimitError
from rlx_studio.compiler.kernels.split_grid import most_bindings
from rlx_studio.ir.primitives import Pointwise

_MAX_NODES_NAMED = 4
_ONE_LAUNCH = Outcome(Status.DECLINED, "it is one launch already")


class Merger:
    """Sites come in order of priority, so each merge goes to its most specific class."""

    def __init__(self, groups: Groups) -> None:
        self._groups = groups
        self._fired: defaultdict[int, list[Site]] = defaultdict(list)
        self._reserved: defaultdict[int, list[tuple[str, set[int], bool]]] = defaultdict(list)
        self._cuts: list[Site] = []
        self._cuts_that_held: set[tuple[int, ...]] = set()
        parts: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
        for node in map(groups.flow.graph.__getitem__, groups.flow.launching):
            if node.part_of:
                parts[node.part_of].append(node.id)
        self._left_in_parts = {class_id for class_id, _ in parts}
        for (class_id, _), nodes in parts.items():
            self.reserve(class_id, nodes)

    def reserve(self, class_id: str, nodes: Iterable[int], chains: bool = False) -> None:
        """That class is off, and no more general class may make its merge instead."""
        if len(launching := {node for node in nodes if node in self._groups}) > 1:
            self._reserved[min(launching)].append((class_id, launching, chains))

    def attempt(self, site: Site) -> Outcome:
        """Nodes that have no launch of their own come along with whatever reads them."""
        wanted, inlined = site.match.nodes, self._groups.flow.inlined
        site = self._launching(site)
        if len(site.match.nodes) < 2:
            owners = [inlined[node] for node in wanted if node in inlined]
            return taken_by(*owners) if owners else _ONE_LAUNCH
        site = self._within_limit(site)
        merged = self._groups.union(site.match.nodes, site.rule.chains)
        refusal = self._ownership(site, merged) or self._legality(site, merged, yields=True)
        return refusal or self._cut_through(merged) or self._fire(site, merged)

    def join(self, site: Site) -> Outcome:
        """The user's own merge gives way to no class. It is a chain if it cannot be one stage."""
        site = self._launching(site)
        if len(set(map(self._groups.of, site.match.nodes))) < 2:
            return _ONE_LAUNCH
        for chains in (False, True):
            site = site._replace(rule=replace(site.rule, chains=chains))
            merged = self._groups.union(site.match.nodes, chains)
            if not (refusal := self._legality(site, merged, yields=False)):
                return self._cut_through(merged) or self._fire(site, merged)
        assert refusal
        return refusal

    def keep_apart(self, cut: Site) -> None:
        """No merge from now on may put the site's first node and its last in one launch."""
        self._cuts.append(cut)

    def outcome_of_cut(self, cut: Site) -> Outcome:
        if cut.match.nodes in self._cuts_that_held:
            return FIRED
        graph = self._groups.flow.graph
        for inlined in (graph[x].title for x in cut.match.nodes if x not in self._groups):
            return Outcome(Status.DECLINED, f"{inlined} is computed in the loads that read it")
        return Outcome(Status.DECLINED, f"{self._listed(cut)} are in separate launches already")

    def _cut_through(self, merged: Group) -> Outcome | None:
        for cut in self._cuts:
            nodes = cut.match.nodes
            if nodes[0] in merged.members and nodes[-1] in merged.members:
                self._cuts_that_held.add(nodes)
                return Outcome(Status.SUPERSEDED, f"you asked to keep {self._listed(cut)} apart")
        return None

    def _fire(self, site: Site, merged: Group) -> Outcome:
        classes = dict.fromkeys((*merged.classes, site.rule.class_id))
        self._groups.add(Group(merged.members, tuple(classes), merged.chained))
        for node in site.match.nodes:
            self._fired[node].append(site)
        return FIRED

    def _launching(self, site: Site) -> Site:
        nodes = tuple(filter(self._groups.__contains__, site.match.nodes))
        return (
            site
            if nodes == site.match.nodes
            else site._replace(match=site.match._replace(nodes=nodes))
        )

    def _within_limit(self, site: Site) -> Site:
        """A region that would be too large leaves out its earliest launches, down to two nodes."""
        most, nodes = site.rule.max_nodes, site.match.nodes
        while most and nodes[2:] and len(self._groups.union(nodes, False).members) > most:
            nodes = nodes[1:]
        return site._replace(match=site.match._replace(nodes=nodes)) if most else site

    def _rivals(self, site: Site) -> list[str]:
        """The other class that first took each of the site's nodes."""
        firsts = (self._fired[node][0] for node in site.match.nodes if node in self._fired)
        return [first.rule.class_id for first in firsts if first.rule is not site.rule]

    def _ownership(self, site: Site, merged: Group) -> Outcome | None:
        nothing_new = len(self._groups.of(site.match.nodes[0]).members) == len(merged.members)
        graph = self._groups.flow.graph
        added = (graph[x].op for x in merged.members if x not in site.match.nodes)
        claimed = site.rule.leftovers_only and not all(isinstance(op, Pointwise) for op in added)
        if nothing_new and site.rule.class_id in merged.classes:
            return None
        if (nothing_new or claimed) and (rivals := self._rivals(site)):
            return taken_by(*rivals)
        members = set(merged.members)
        for node in merged.members:
            for owner, nodes, chains in self._reserved.get(node, ()):
                if chains and not site.rule.chains:
                    continue  # One stage is another kernel than a chain of the same nodes.
                # A chain around a merge is another kernel; around an op's parts, it is that op.
                around = merged.chained and owner not in self._left_in_parts
                if nodes == set(site.match.nodes) if around else nodes <= members:
                    return reserved_for(owner)
        return None

    def _legality(self, site: Site, merged: Group, yields: bool) -> Outcome | None:
        """If the site `yields`, a kernel that cannot be formed is laid to the site's rivals."""
        flow, most = self._groups.flow, site.rule.max_nodes
        if most and len(merged.members) > most:
            return Outcome(Status.DECLINED, f"the kernel would pass the limit of {most} ops")
        if (between := self._groups.cycle_through(merged.members)) is not None:
            reason = f"{flow.graph[between].title} runs between {self._listed(site)}"
            return Outcome(Status.DECLINED, reason)
        try:
            kernel, target = flow.form(merged.members, merged.chained).kernel, flow.storage.target
            if (needed := most_bindings(kernel, target)) > target.storage_buffers:
                raise LimitError(f"its large tensors would take it to {needed} bindings")
            intermediates = len(kernel.intermediates)
            if (
                merged.chained
                and not site.rule.chains
                and intermediates != self._intermediates(site)
            ):
                raise FormingError("it would need another stage")
        except FormingError as error:
            if yields and not isinstance(error, LimitError) and (rivals := self._rivals(site)):
                return taken_by(*rivals)
            return Outcome(Status.DECLINED, f"{error} (merging {self._listed(site)})")
        return None

    def _listed(self, site: Site) -> str:
        *first, last = (self._groups.flow.graph[node].title for node in site.match.nodes)
        if len(first) >= _MAX_NODES_NAMED:
            return f"the {len(first) + 1} ops from {first[0]} to {last}"
        return f"{', '.join(first)} and {last}"

    def _intermediates(self, site: Site) -> int:
        groups = {self._groups.of(node) for node in site.match.nodes}
        formed = (self._groups.flow.form(x.members, x.chained) for x in groups)
        return max(len(each.kernel.intermediates) for each in formed)
