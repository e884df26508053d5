"""Whether a site's nodes may share a launch, given the merges that came before it."""

from collections import defaultdict

from rlx_studio.compiler.fusion.decision import FIRED, Status, Verdict, taken_by
from rlx_studio.compiler.fusion.groups import Group, Groups
from rlx_studio.compiler.fusion.sites import Site
from rlx_studio.compiler.kernels.expressions import FormingError, LimitError


class Merger:
    """Sites come in order of priority, so each merge goes to its most specific class."""

    def __init__(self, groups: Groups) -> None:
        self._groups = groups
        self._fired: defaultdict[int, list[Site]] = defaultdict(list)
        self._reserved: defaultdict[int, list[Site]] = defaultdict(list)

    def reserve(self, site: Site) -> None:
        """The site's class is not on, and no more general class may make its merge instead."""
        self._reserved[site.match.nodes[0]].append(site)

    def attempt(self, site: Site) -> Verdict:
        merged = self._groups.union(site.match.nodes)
        if objection := self._ownership(site, merged) or self._legality(site, merged):
            return objection
        classes = dict.fromkeys((*merged.classes, site.rule.class_id))
        self._groups.add(Group(merged.members, tuple(classes)))
        for node in site.match.nodes:
            self._fired[node].append(site)
        return FIRED

    def _rivals(self, site: Site) -> list[str]:
        """The other class that first took each of the site's nodes."""
        firsts = (self._fired[node][0] for node in site.match.nodes if node in self._fired)
        return [first.rule.class_id for first in firsts if first.rule is not site.rule]

    def _ownership(self, site: Site, merged: Group) -> Verdict | None:
        nothing_new = len(self._groups.of(site.match.nodes[0]).members) == len(merged.members)
        if (nothing_new or site.rule.leftovers_only) and (rivals := self._rivals(site)):
            return taken_by(*rivals)
        for node in merged.members:
            for held in self._reserved.get(node, ()):
                if set(held.match.nodes) <= set(merged.members):
                    reason = f"this merge belongs to {held.rule.class_id}, which is not on"
                    return Verdict(Status.SUPERSEDED, reason)
        return None

    def _legality(self, site: Site, merged: Group) -> Verdict | None:
        flow, most = self._groups.flow, site.rule.most_nodes
        if most and len(merged.members) > most:
            return Verdict(Status.DECLINED, f"the kernel would pass the limit of {most} ops")
        if (between := self._groups.detour(merged.members)) is not None:
            members = " and ".join(site.members)
            return Verdict(Status.DECLINED, f"{flow.graph[between].title} runs between {members}")
        try:
            flow.form(merged.members)
        except FormingError as error:
            if not isinstance(error, LimitError) and (rivals := self._rivals(site)):
                return taken_by(*rivals)
            return Verdict(Status.DECLINED, f"{' + '.join(site.members)}: {error}")
        return None
