"""The way of a model: HIR, MIR, passes, fusion, Program."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from itertools import pairwise

from rlx_studio.compiler.cache import GRAPH_CACHE_SIZE
from rlx_studio.compiler.compilation import Compilation
from rlx_studio.compiler.fusion.decision import Status
from rlx_studio.compiler.fusion.driver import fuse, rules_for
from rlx_studio.compiler.fusion.near_misses import near_misses
from rlx_studio.compiler.fusion.rule import Move, Rule
from rlx_studio.compiler.fusion.sites import find_sites
from rlx_studio.compiler.fusion.switches import Switches
from rlx_studio.compiler.layers.cuts import MARGINS, Cut, IrregularError, find_cuts, shortened
from rlx_studio.compiler.layers.folded import FoldedForm
from rlx_studio.compiler.layers.regularity import check_regular
from rlx_studio.compiler.passes.canonical import canonicalise
from rlx_studio.compiler.passes.quantise import Quantised, quantise_activations, quantise_weights
from rlx_studio.compiler.passes.simplify import eliminate_dead_code, fold_constants, store_outputs
from rlx_studio.compiler.passes.split_tensors import split_large_tensors
from rlx_studio.compiler.passes.view_chains import cut_view_chains
from rlx_studio.compiler.program.assemble import assemble
from rlx_studio.compiler.registry import active_registry
from rlx_studio.errors import CheckError
from rlx_studio.ir.composites import Composite
from rlx_studio.ir.graph import Graph
from rlx_studio.ir.leaves import Param
from rlx_studio.ir.program import BufferKind
from rlx_studio.ir.rewrite import expand, lower
from rlx_studio.ir.target import Target
from rlx_studio.ir.verify import verify
from rlx_studio.profile.compile_profile import CompileProfile
from rlx_studio.profile.fields import WeightStorage

_opened = lru_cache(GRAPH_CACHE_SIZE)(expand)


def compile_graph(
    hir: Graph, profile: CompileProfile, phase: str, target: Target, rules: Sequence[Rule] = ()
) -> Compilation:
    """Repeated layers are compiled once, unless a log must count what each pass did to them."""
    settings, lowered = Switches(profile, phase, target), _with_formats(hir, profile)
    rules = rules or active_registry().rules
    for margin in () if profile.passes.verbose else MARGINS:
        if cuts := find_cuts(hir, lowered, profile.switches, margin):
            with suppress(IrregularError):
                compilation = _compile(hir, shortened(cuts), cuts, settings, rules)
                check_regular(compilation.folded)
                return compilation
    return _compile(hir, lowered, (), settings, rules)


def _compile(
    hir: Graph, lowered: Graph, cuts: tuple[Cut, ...], settings: Switches, rules: Sequence[Rule]
) -> Compilation:
    profile, target = settings.profile, settings.target
    mir = _open_refused_composites(lowered, settings, tuple(rules))
    stages = [("lower", mir)]
    in_int8 = "int8" in (profile.storage.activations, profile.arithmetic.matmul)
    passes: list[tuple[str, bool, Callable[[Graph], Graph]]] = [
        ("constant_folding", profile.passes.constant_folding, fold_constants),
        ("dce", profile.passes.dce, eliminate_dead_code),
        ("quantise_activations", in_int8, quantise_activations),
        ("split_large_tensors", True, partial(split_large_tensors, limit=target.binding_bytes)),
        ("cut_view_chains", True, cut_view_chains),
        ("store_outputs", True, store_outputs),
    ]
    for name, enabled, run in passes:
        if enabled:
            stages.append((name, mir := run(mir)))

    fusion = fuse(mir, settings, rules)
    assembly = assemble(fusion, fusion.options, replace(target, schedules=profile.schedules))
    missed = near_misses(lowered, rules_for(tuple(rules), Move.RECOGNISE))
    decisions = tuple(sorted(fusion.decisions + missed, key=lambda decision: decision.origin))
    folded = FoldedForm(hir, cuts, mir, fusion.groups.flow.graph, decisions, assembly)
    log = tuple(_log(stages, folded)) if profile.passes.verbose else ()
    return Compilation(profile, hir, folded, log)


def assert_clean(compilation: Compilation) -> None:
    """Raise `CheckError` if the profile forbids declined sites and there are some."""
    decisions = compilation.decisions if compilation.profile.fusion.assert_clean else ()
    if declined := [x for x in decisions if x.status is Status.DECLINED]:
        first = declined[0]
        raise CheckError(
            f"fusion.assert_clean: {len(declined)} site(s) declined, "
            f"first {first.class_id} at {first.site}: {first.reason}"
        )


def simplified(hir: Graph, profile: CompileProfile) -> Graph:
    """Every layer, lowered and with its constants folded: the graph whose weights get formats."""
    graph = _lowered(hir, profile.fusion.policy)
    graph = fold_constants(graph) if profile.passes.constant_folding else graph
    return eliminate_dead_code(graph) if profile.passes.dce else graph


def _with_formats(hir: Graph, profile: CompileProfile) -> Graph:
    """Formats come before the cuts, which then tell layers apart by them."""
    storage = profile.storage
    if profile.arithmetic.matmul == "int8" and storage.weights == "as_loaded":
        storage = replace(storage, weights=WeightStorage.Q8_0)
    if storage.weights == "as_loaded" and not profile.mix.formats:
        return _lowered(hir, profile.fusion.policy)
    return quantise_weights(simplified(hir, profile), storage, profile.mix)


@lru_cache(GRAPH_CACHE_SIZE)
def _lowered(hir: Graph, policy: str) -> Graph:
    verify(hir)
    mir = canonicalise(lower(hir, lambda _: True))
    verify(mir)
    return mir if policy == "direct" else lower(mir)


def _open_refused_composites(mir: Graph, settings: Switches, rules: tuple[Rule, ...]) -> Graph:
    """A composite stays whole only where its class is on. Opening one may uncover another."""
    while refused := frozenset(
        site.match.nodes[0]
        for site in find_sites(mir, rules_for(rules, Move.RECOGNISE))
        if isinstance(mir[site.match.nodes[0]].op, Composite)
        and (
            site.match.decline_reason
            or settings.refusal(site.rule.class_id, site.key, site.match.needs)
        )
    ):
        mir = _opened(mir, refused)
    return mir


def _log(stages: Sequence[tuple[str, Graph]], whole: FoldedForm) -> Iterator[str]:
    yield f"lower: {len(whole.hir.nodes)} HIR nodes to {len(stages[0][1].nodes)} MIR nodes"
    weights = (x.op.weight for x in stages[0][1].nodes if isinstance(x.op, Param))
    if formats := Counter(x.format for x in weights if isinstance(x, Quantised)):
        yield f"quantise_weights: {', '.join(f'{n} in {x}' for x, n in formats.items())}"
    for (_, before), (name, after) in pairwise(stages):
        yield f"{name}: {_census(before)} to {_census(after)}"
    statuses, program = Counter(x.status for x in whole.decisions), whole.assembly.program()
    yield f"fuse: {', '.join(f'{statuses[status]} {status}' for status in Status)}"
    yield (
        f"assemble: {len(program.launches)} launches; "
        f"{program.nbytes(BufferKind.TEMPORARY)} bytes of temporaries in {sum(program.slots)}"
    )


def _census(graph: Graph) -> str:
    ops = sum(bool(node.inputs) for node in graph.nodes)
    return f"{ops} ops and {len(graph.nodes) - ops} leaves"
