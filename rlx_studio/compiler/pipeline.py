"""The way of a model: HIR, MIR, passes, fusion, Program."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial

from rlx_studio.compiler.cache import GRAPH_CACHE_SIZE
from rlx_studio.compiler.compilation import Compilation
from rlx_studio.compiler.fusion.decision import Status
from rlx_studio.compiler.fusion.driver import fuse, rules_for
from rlx_studio.compiler.fusion.rule import Move, Rule
from rlx_studio.compiler.fusion.rules import RULES
from rlx_studio.compiler.fusion.sites import find_sites
from rlx_studio.compiler.fusion.switches import Switches
from rlx_studio.compiler.passes.canonical import canonicalise
from rlx_studio.compiler.passes.quantise import quantise_activations, quantise_weights
from rlx_studio.compiler.passes.simplify import eliminate_dead_code, fold_constants, store_outputs
from rlx_studio.compiler.passes.split_tensors import split_large_tensors
from rlx_studio.compiler.passes.view_chains import cut_view_chains
from rlx_studio.compiler.program.assemble import assemble
from rlx_studio.errors import CheckError
from rlx_studio.ir.composites import Composite
from rlx_studio.ir.graph import Graph
from rlx_studio.ir.program import BufferKind
from rlx_studio.ir.rewrite import expand, lower
from rlx_studio.ir.target import Target
from rlx_studio.ir.types import Format
from rlx_studio.ir.verify import verify
from rlx_studio.profile.compile_profile import CompileProfile

_opened = lru_cache(GRAPH_CACHE_SIZE)(expand)


def compile_graph(
    hir: Graph, profile: CompileProfile, phase: str, target: Target, rules: Sequence[Rule] = RULES
) -> Compilation:
    settings, log = Switches(profile, phase, target), []
    mir = _lowered(hir, whole=profile.fusion.policy == "direct")
    mir = _open_refused_composites(mir, settings, tuple(rules))
    log.append(f"lower: {len(hir.nodes)} HIR nodes to {len(mir.nodes)} MIR nodes")
    weights = profile.storage.weights
    passes: list[tuple[str, bool, Callable[[Graph], Graph]]] = [
        ("constant_folding", profile.passes.constant_folding, fold_constants),
        ("dce", profile.passes.dce, eliminate_dead_code),
        (
            "quantise_weights",
            weights != "as_loaded",
            lambda x: quantise_weights(x, Format(weights)),
        ),
        ("quantise_activations", profile.storage.activations == "int8", quantise_activations),
        ("split_large_tensors", True, partial(split_large_tensors, limit=target.binding_bytes)),
        ("cut_view_chains", True, cut_view_chains),
        ("store_outputs", True, store_outputs),
    ]
    for name, enabled, run in passes:
        if enabled:
            before, mir = mir, run(mir)
            log.append(f"{name}: {_census(before)} to {_census(mir)}")

    fusion = fuse(mir, settings, rules)
    groups, decisions, _, options = fusion
    statuses = Counter(decision.status for decision in decisions)
    log.append(f"fuse: {', '.join(f'{statuses[status]} {status}' for status in Status)}")
    program = replace(
        assemble(fusion, options), target=replace(target, schedules=profile.schedules)
    )
    log.append(
        f"assemble: {len(program.launches)} launches; "
        f"{program.nbytes(BufferKind.TEMPORARY)} bytes of temporaries in {sum(program.slots)}"
    )
    kept = tuple(log) if profile.passes.verbose else ()
    return Compilation(profile, hir, mir, groups.flow.graph, decisions, program, kept)


def assert_clean(compilation: Compilation) -> None:
    """Raise `CheckError` if the profile forbids declined sites and there are some."""
    declined = [x for x in compilation.decisions if x.status is Status.DECLINED]
    if declined and compilation.profile.fusion.assert_clean:
        first = declined[0]
        raise CheckError(
            f"fusion.assert_clean: {len(declined)} site(s) declined, "
            f"first {first.class_id} at {first.site}: {first.reason}"
        )


@lru_cache(GRAPH_CACHE_SIZE)
def _lowered(hir: Graph, whole: bool) -> Graph:
    verify(hir)
    mir = canonicalise(lower(hir, lambda _: True))
    verify(mir)
    return mir if whole else lower(mir)


def _open_refused_composites(mir: Graph, settings: Switches, rules: tuple[Rule, ...]) -> Graph:
    """A composite stays whole only where its class is on. Opening one may uncover another."""
    while refused := frozenset(
        site.match.nodes[0]
        for site in find_sites(mir, rules_for(rules, Move.RECOGNISE))
        if isinstance(mir[site.match.nodes[0]].op, Composite)
        and (
            site.match.objection or settings.refusal(site.rule.class_id, site.key, site.match.needs)
        )
    ):
        mir = _opened(mir, refused)
    return mir


@lru_cache(GRAPH_CACHE_SIZE)
def _census(graph: Graph) -> str:
    ops = sum(bool(node.inputs) for node in graph.nodes)
    return f"{ops} ops and {len(graph.nodes) - ops} leaves"
