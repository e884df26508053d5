"""Every stage of one compile, kept for the views."""

from dataclasses import dataclass
from functools import cached_property

from rlx_studio.compiler.fusion.decision import Decision
from rlx_studio.compiler.layers.expansion import expand_assembly, expand_decisions, expand_graph
from rlx_studio.compiler.layers.folded import FoldedForm
from rlx_studio.ir.graph import Graph
from rlx_studio.ir.program import Program
from rlx_studio.profile.compile_profile import CompileProfile


@dataclass(frozen=True, eq=False)
class Compilation:
    """The stages with every layer in them are made from `folded` when they are first asked for."""

    profile: CompileProfile
    hir: Graph
    folded: FoldedForm
    log: tuple[str, ...]
    """What each pass did, if the profile sets `passes.verbose`."""

    @cached_property
    def mir(self) -> Graph:
        """Lowered and simplified: what fusion starts from."""
        return expand_graph(self.folded.mir, self.folded.cuts)

    @cached_property
    def fused(self) -> Graph:
        """After fusion's rewrites. Each launch names its members in this graph."""
        return expand_graph(self.folded.fused, self.folded.cuts)

    @cached_property
    def decisions(self) -> tuple[Decision, ...]:
        return expand_decisions(self.folded)

    @cached_property
    def program(self) -> Program:
        return expand_assembly(self.folded).program()

    @cached_property
    def unfolded(self) -> FoldedForm:
        """For a view that shows every layer."""
        assembly = expand_assembly(self.folded)
        return FoldedForm(self.hir, (), self.mir, self.fused, self.decisions, assembly)
