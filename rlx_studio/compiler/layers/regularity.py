"""The check that copying the stand-ins gives what compiling the dropped layers would have.

Rules may look anywhere in a graph, so this is checked on their results and never assumed. Nothing
may reach further back than a margin, and the witnesses must be copies of the first stand-ins.
Then each period leaves the next as it was left itself, however many there are.
"""

from collections.abc import Callable, Iterable
from functools import lru_cache

from rlx_studio.compiler.cache import GRAPH_CACHE_SIZE
from rlx_studio.compiler.layers.cuts import Cut, Extent, IrregularError
from rlx_studio.compiler.layers.folded import FoldedForm
from rlx_studio.compiler.layers.shift import GraphShift, Layout, Shift
from rlx_studio.ir.graph import Graph
from rlx_studio.ir.regions import layer_of

_Reference = tuple[int | None, int | None]
"""The layer that something is copied with, and a layer that it refers to."""


def check_regular(form: FoldedForm) -> None:
    """Raises `IrregularError` unless the form can be expanded."""
    _check_graph(form.mir, form.cuts)
    _check_graph(form.fused, form.cuts)
    _check_decisions(form)
    _check_launches(form)


@lru_cache(2 * GRAPH_CACHE_SIZE)
def _check_graph(graph: Graph, cuts: tuple[Cut, ...]) -> None:
    layers, sources, layout = graph.layers, cuts[0].hir.layers, Layout(graph.regions, cuts)
    homed = list(zip(layers, graph.nodes, strict=True))
    references = {(home, layers[x]) for home, node in homed for x in node.inputs}
    references |= {(home, sources[x]) for home, node in homed for x in node.origin}
    references |= {(home, layer_of(node.part_of[1])) for home, node in homed if node.part_of}
    _check_reach(references | {(None, layers[output]) for output in graph.outputs}, cuts)
    for cut, extent in layout.extents.items():
        _check_witnesses(cut, extent, layout, lambda shift, x: shift.node(graph[x]))


def _check_decisions(form: FoldedForm) -> None:
    homed, sources = [(form.home(x), x) for x in form.decisions], form.hir.layers
    _check_origins({(home, sources[x]) for home, each in homed for x in each.origin}, form.cuts)
    _check_reach({(home, layer_of(each.scope)) for home, each in homed}, form.cuts)
    for cut in form.cuts:
        ahead, here = Shift(cut, cut.dropped + 1), Shift(cut, cut.dropped)
        twins = cut.stand_ins[: cut.margin]
        expected = [ahead.decision(x) for home, x in homed if home in twins]
        _require(expected == [here.decision(x) for home, x in homed if home in cut.witnesses])


def _check_launches(form: FoldedForm) -> None:
    short, layers, sources = form.assembly, form.fused.layers, form.hir.layers
    homed = [(layer_of(launch.scope), launch) for launch in short.launches]
    _check_origins({(home, sources[x]) for home, each in homed for x in each.origin}, form.cuts)
    bound = ((home, short.contents[x]) for home, each in homed for x in each.buffers)
    references = {(home, layers[x]) for home, x in bound if isinstance(x, int)}
    references |= {(home, layers[x]) for home, each in homed for x in each.nodes}
    _check_reach(references, form.cuts)

    def shifted(shift: GraphShift, index: int) -> object:
        launch = short.launches[index]
        held = [(short.buffers[x], short.contents[x]) for x in launch.buffers]
        return shift.launch(launch, ()), [(shift.buffer(*x), shift.contents(x[1])) for x in held]

    for cut, extent in form.launch_layout.extents.items():
        _check_witnesses(cut, extent, form.fused_layout, shifted)


def _check_witnesses(
    cut: Cut, extent: Extent, layout: Layout, shifted: Callable[[GraphShift, int], object]
) -> None:
    ahead, here = (GraphShift(Shift(cut, cut.dropped + x), layout) for x in (1, 0))
    _require(extent.witnesses.start == extent.stand_ins.stop)
    _require(len(extent.witnesses) == len(extent.witnessed))
    pairs = zip(extent.witnessed, extent.witnesses, strict=True)
    _require(all(shifted(ahead, twin) == shifted(here, witness) for twin, witness in pairs))


def _check_origins(references: set[_Reference], cuts: Iterable[Cut]) -> None:
    """Only one layer could take a node that all of them read, so that needs a witness."""
    _check_reach(references, cuts)
    for cut in cuts:
        unseen = cut.stand_ins[cut.margin :]
        _require(all(layer in cut.moving for home, layer in references if home in unseen))


def _check_reach(references: set[_Reference], cuts: Iterable[Cut]) -> None:
    for cut in cuts:
        places = {layer: place for place, layer in enumerate((*cut.moving, *cut.witnesses))}
        for home, layer in references:
            if layer is not None and layer in cut.moving:
                _require(home in places and 0 <= places[home] - places[layer] <= cut.margin)
            elif layer is not None and home in cut.moving:
                _require(layer < cut.first)


def _require(condition: bool) -> None:
    if not condition:
        raise IrregularError
