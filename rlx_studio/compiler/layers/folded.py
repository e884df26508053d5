"""The folded form: every stage of the short graph, and what each of its parts stands for."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from rlx_studio.compiler.fusion.decision import Decision
from rlx_studio.compiler.layers.cuts import Cut
from rlx_studio.compiler.layers.shift import ONCE, Copies, Layout
from rlx_studio.compiler.program.assemble import Assembly
from rlx_studio.ir.graph import Graph
from rlx_studio.ir.program import Launch
from rlx_studio.ir.regions import find_regions, layer_of
from rlx_studio.profile.registry import find_class


@dataclass(frozen=True)
class RepeatedDecision:
    decision: Decision
    copies: Copies = ONCE

    @property
    def repeats(self) -> int:
        return len(self.copies.periods)

    @property
    def layers(self) -> list[int]:
        """Those that its sites are named after."""
        layer = layer_of(self.decision.scope)
        return [] if layer is None else self.copies.layers(layer)

    @property
    def sites(self) -> list[str]:
        return self.copies.scopes(self.decision.site)

    @cached_property
    def origin(self) -> frozenset[int]:
        """A class of the whole step has its site at an output, but shapes no op there."""
        if find_class(self.decision.class_id).whole_step:
            return frozenset()
        return self.copies.origin(self.decision.origin)


@dataclass(frozen=True)
class RepeatedLaunch:
    launch: Launch
    copies: Copies
    indices: range
    """Where its copies are in the whole program."""

    @cached_property
    def origin(self) -> frozenset[int]:
        return self.copies.origin(self.launch.origin)

    def part(self, start: int, stop: int | None = None) -> "RepeatedLaunch":
        """Some of its copies."""
        copies = self.copies._replace(periods=self.copies.periods[start:stop])
        return RepeatedLaunch(self.launch, copies, self.indices[start:stop])


@dataclass(frozen=True, eq=False)
class FoldedForm:
    """With no cuts, each stage is the whole of it."""

    hir: Graph
    cuts: tuple[Cut, ...]
    mir: Graph
    fused: Graph
    decisions: tuple[Decision, ...]
    assembly: Assembly

    def copies(self, layer: int | None) -> Copies:
        """What anything in this layer stands for."""
        for cut in self.cuts if layer is not None else ():
            if layer in cut.stand_ins:
                return Copies(cut, range(cut.dropped + 1))
            if layer in cut.witnesses:
                return Copies(cut, range(cut.dropped, cut.dropped + 1))
        return ONCE

    def home(self, decision: Decision) -> int | None:
        """A site that spans layers is copied with the last of them, as a launch is."""
        return self.hir.layers[decision.origin[-1]] if decision.origin else None

    @cached_property
    def repeated_decisions(self) -> tuple[RepeatedDecision, ...]:
        return tuple(RepeatedDecision(x, self.copies(self.home(x))) for x in self.decisions)

    @cached_property
    def repeated_launches(self) -> tuple[RepeatedLaunch, ...]:
        def repeated(launch: Launch, first: int) -> RepeatedLaunch:
            cut, periods = copies = self.copies(layer_of(launch.scope))
            step = len(self.launch_layout.extents[cut].stand_ins) if cut else 1
            return RepeatedLaunch(launch, copies, range(first, first + len(periods) * step, step))

        return tuple(map(repeated, self.assembly.launches, self.launch_layout.places))

    @cached_property
    def launch_layout(self) -> Layout:
        return Layout(find_regions(launch.scope for launch in self.assembly.launches), self.cuts)

    @cached_property
    def fused_layout(self) -> Layout:
        return Layout(self.fused.regions, self.cuts)

    @property
    def launch_count(self) -> int:
        return self.launch_layout.whole_length

    def launches_among(self, indices: Iterable[int]) -> list[RepeatedLaunch]:
        """Those that stand for any of these launches of the whole program."""
        places = sorted({self._stand_in_places[index] for index in indices})
        return [self.repeated_launches[place] for place in places]

    @cached_property
    def _stand_in_places(self) -> dict[int, int]:
        return {index: at for at, x in enumerate(self.repeated_launches) for index in x.indices}
