"""Cuts: which repeats of a run of equal layers are left out of the graph that is compiled.

A run that repeats with some period is kept as four parts, and the cut lies after the second:

    margin | stand-ins (one period) | ...dropped periods... | witnesses | the rest

The margin and the rest take whatever differs at the ends of a run. Each dropped period is later
copied from the stand-ins. The witnesses show that a period after the first compiles as it does.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import pairwise

from rlx_studio.compiler.cache import GRAPH_CACHE_SIZE
from rlx_studio.compiler.layers.placeholders import placeholder
from rlx_studio.ir.graph import Graph, Node
from rlx_studio.ir.leaves import Param, State
from rlx_studio.ir.regions import Region, in_layer, layer_of
from rlx_studio.profile.switches import Switch

MARGINS = 1, 8
"""How many layers back a fusion may reach and its layer still be folded, in the order tried.
The second is for a residual stream that is all pointwise: a site on it is several layers long."""

_MAX_PERIOD = 16


@dataclass(frozen=True)
class Cut:
    hir: Graph
    lowered: Graph
    first: int
    """The number of the run's first layer."""
    margin: int
    """In layers. It is also how far back anything in the run may reach."""
    period: int
    dropped: int
    """In periods."""

    @cached_property
    def stand_ins(self) -> range:
        return range(self.first + self.margin, self.first + self.margin + self.period)

    @cached_property
    def moving(self) -> range:
        """The margin and the stand-ins. In a copy, what refers to these refers to later layers."""
        return range(self.first, self.stand_ins.stop)

    @cached_property
    def witnesses(self) -> range:
        start = self.stand_ins.stop + self.dropped * self.period
        return range(start, start + self.margin)

    @cached_property
    def in_hir(self) -> "Extent":
        return Extent(self.hir.regions, self)

    @cached_property
    def in_lowered(self) -> "Extent":
        return Extent(self.lowered.regions, self)


class IrregularError(Exception):
    """The compiled layers do not repeat as the graph's did, so they cannot be copied."""


class Extent:
    """Where the parts of a cut lie among the nodes of a graph, or among launches."""

    def __init__(self, regions: Sequence[Region], cut: Cut) -> None:
        self.moving = _span(regions, cut.moving)
        self.stand_ins = _span(regions, cut.stand_ins)
        self.witnesses = _span(regions, cut.witnesses)
        self.witnessed = _span(regions, cut.stand_ins[: cut.margin])


def _span(regions: Sequence[Region], layers: range) -> range:
    found = [region for region in regions if region.layer is not None and region.layer in layers]
    if [region.layer for region in found] != list(layers):
        raise IrregularError
    span = range(found[0].span.start, found[-1].span.stop)
    if len(span) != sum(len(region.span) for region in found):
        raise IrregularError
    return span


def find_cuts(
    hir: Graph, lowered: Graph, switches: Iterable[tuple[Switch, bool]], margin: int
) -> tuple[Cut, ...]:
    """Layers are equal if they have the same structure, and the same switches at their sites."""
    own: defaultdict[int, set[Hashable]] = defaultdict(set)
    for switch, on in switches:
        if switch.site and (layer := layer_of(switch.site)) is not None:
            own[layer].add((switch._replace(site=in_layer(switch.site, "")), on))
    differences = frozenset((layer, frozenset(found)) for layer, found in own.items())
    return _cuts(hir, lowered, differences, margin)


@lru_cache(GRAPH_CACHE_SIZE)
def _cuts(
    hir: Graph, lowered: Graph, differences: frozenset[tuple[int, Hashable]], margin: int
) -> tuple[Cut, ...]:
    own: dict[int | None, Hashable] = dict(differences)
    layers = [region.layer for region in lowered.regions]
    kinds = list(zip(_structures(hir, lowered), map(own.get, layers), strict=True))
    cuts, start = [], 0
    while start < len(kinds):
        periods = range(margin, _MAX_PERIOD + 1)
        saved, period, length = max(
            (_saving(kinds, start, period, margin) for period in periods), key=lambda x: x[0]
        )
        if saved and (first := layers[start]) is not None:
            cuts.append(Cut(hir, lowered, first, margin, period, saved // period))
        start += length if saved else 1
    return tuple(cuts)


def _saving(kinds: Sequence[object], start: int, period: int, margin: int) -> tuple[int, int, int]:
    """How many layers can go from the run that starts here; its period; and its length.

    Two periods always stay, so that whatever joins a layer to its next twin shows.
    """
    stop = start + period
    while stop < len(kinds) and kinds[stop] == kinds[stop - period]:
        stop += 1
    spare = max(stop - start - max(period + 3 * margin, 2 * period), 0)
    return spare - spare % period, period, stop - start


@lru_cache(GRAPH_CACHE_SIZE)
def _structures(hir: Graph, lowered: Graph) -> list[int]:
    """A number for each region, which it shares with the layers that it could stand in for.

    A layer that gives an output, or that is read from past the next region, has no equal.
    """
    regions, readers = lowered.regions, lowered.readers
    far = {
        node
        for region, following in pairwise(regions)
        for node in region.span
        if readers[node] and readers[node][-1] >= following.span.stop
    }
    pinned = far.union(lowered.outputs)
    sources = {region.layer: (index, region.span) for index, region in enumerate(hir.regions)}
    pieces = Counter(region.layer for region in (*hir.regions, *regions))

    def structure(index: int, region: Region) -> Hashable:
        _, layer, span = region
        if layer not in sources or layer is None or pieces[layer] > 2 or pinned.intersection(span):
            return index
        place, source = sources[layer]

        def outline(node: Node) -> Hashable:
            op: Hashable = node.op
            if isinstance(op, Param):
                op = Param, op.weight.format
            elif isinstance(op, State):
                op = replace(op, name="")
            inputs = [x if x in far else x - node.id for x in node.inputs]
            origin = [(x,) if hir.layers[x] is None else x - source.start for x in node.origin]
            scope = in_layer(node.scope, "")
            return op, node.type, scope, node.name, tuple(inputs), tuple(origin)

        nodes = lowered.nodes[span.start : span.stop]
        return index - layer, place - layer, len(source), *map(outline, nodes)

    numbers: dict[Hashable, int] = {}
    return [numbers.setdefault(structure(*each), len(numbers)) for each in enumerate(regions)]


@lru_cache(GRAPH_CACHE_SIZE)
def shortened(cuts: tuple[Cut, ...]) -> Graph:
    """The lowered graph without the dropped layers. What is left keeps its scope and origin."""
    whole, nodes, ids = cuts[0].lowered, list[Node](), dict[int, int]()

    def keep(span: range, moving: range) -> None:
        for node in whole.nodes[span.start : span.stop]:
            op = placeholder(node) if node.id in moving else node.op
            ids[node.id] = len(nodes)
            nodes.append(Node(len(nodes), op, tuple(ids[x] for x in node.inputs), *node[3:]))

    start = 0
    for extent in (cut.in_lowered for cut in cuts):
        keep(range(start, extent.moving.stop), extent.moving)
        start = extent.witnesses.start
        ids |= {x + start - extent.moving.stop: ids[x] for x in extent.stand_ins}
    keep(range(start, len(whole.nodes)), range(0))
    outputs = tuple(ids[output] for output in whole.outputs)
    return Graph(whole.name, tuple(nodes), outputs, whole.output_names)
