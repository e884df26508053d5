"""Every stage of one compile, kept for the views."""

from dataclasses import dataclass

from rlx_studio.compiler.fusion.decision import Decision
from rlx_studio.ir.graph import Graph
from rlx_studio.ir.program import Program
from rlx_studio.profile.compile_profile import CompileProfile


@dataclass(frozen=True, eq=False)
class Compilation:
    profile: CompileProfile
    hir: Graph
    mir: Graph
    """Lowered and simplified: what fusion starts from."""
    fused: Graph
    """After fusion's rewrites. Each launch names its members in this graph."""
    decisions: tuple[Decision, ...]
    program: Program
    log: tuple[str, ...]
    """What each pass did, if the profile sets `passes.verbose`."""
