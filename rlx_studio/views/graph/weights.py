"""The matrices that a box multiplies by: their share of the sensitivity, and their next format."""

from collections.abc import Iterable, Mapping
from glob import escape

from rlx_studio.compiler.compilation import Compilation
from rlx_studio.compiler.passes.quantise import Matrix, Quantised, matrices, quantise_weights
from rlx_studio.compiler.pipeline import simplified
from rlx_studio.ir.graph import Graph
from rlx_studio.ir.regions import in_layer, layer_of
from rlx_studio.ir.types import Format
from rlx_studio.profile.compile_profile import CompileProfile
from rlx_studio.profile.fields import WeightStorage
from rlx_studio.profile.weight_mix import ScopedFormat
from rlx_studio.views.graph.boxes import Box, BoxKind


def sensitivity_shares(
    boxes: Iterable[Box], compilation: Compilation, sensitivity: Mapping[str, float]
) -> dict[int, float]:
    """For each box that has matrices, their part of the estimated KL of all."""
    graph, total = simplified(compilation.hir, compilation.profile), sum(sensitivity.values())
    names = {box.id: {x.name for x in _matrices_of(box, graph)} for box in boxes}
    return {
        box: sum(sensitivity.get(name, 0) for name in own) / total
        for box, own in names.items()
        if own and total
    }


def next_formats(box: Box, hir: Graph, by: int, profile: CompileProfile) -> list[ScopedFormat]:
    """What puts the box's matrices in the next smaller (1) or larger (-1) format that all fit."""
    graph = quantise_weights(simplified(hir, profile), profile.storage, profile.mix)
    if not (own := _matrices_of(box, graph)):
        return []
    loaded = _bytes_a_value(own[0].weight.unrounded.format)
    smaller = (x for x in WeightStorage if x != "as_loaded" and _bytes_a_value(Format(x)) < loaded)
    fitting = (format for format in smaller if all(x.fits(format) for x in own))
    order = [WeightStorage.AS_LOADED, *sorted(fitting, key=lambda x: -_bytes_a_value(Format(x)))]
    now = own[0].weight.format if isinstance(own[0].weight, Quantised) else "as_loaded"
    place = next((index for index, format in enumerate(order) if format == now), 0) + by
    if not 0 <= place < len(order):
        return []
    return [ScopedFormat(pattern, order[place]) for pattern in _patterns(own, graph)]


def _matrices_of(box: Box, graph: Graph) -> list[Matrix]:
    def is_read(matrix: Matrix) -> bool:
        return any(
            not box.origin.isdisjoint(x.origin) and (not box.parts or {x.role, x.title} & box.parts)
            for x in map(graph.__getitem__, graph.readers[matrix.node])
        )

    is_end = box.kind in (BoxKind.INPUT, BoxKind.OUTPUT)
    return [] if is_end else list(filter(is_read, matrices(graph)))


def _patterns(own: list[Matrix], graph: Graph) -> Iterable[str]:
    """One for all the layers, where the box stands for them all."""
    names, patterns = {x.name for x in own}, dict[str, None]()
    for name in (x.name for x in own):
        wide = escape(name) if layer_of(name) is None else in_layer(escape(name), "*")
        if wide not in patterns:
            scoped = ScopedFormat(wide, WeightStorage.AS_LOADED)
            covers = all(x.name in names for x in matrices(graph) if scoped.matches(*x.names))
            patterns[wide if covers else escape(name)] = None
    return patterns


def _bytes_a_value(format: Format) -> float:
    return format.block.nbytes / format.block.values
