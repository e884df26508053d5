"""A stage of a compilation as SVG, or as the DOT that the SVG is made from."""

from typing import TypedDict, Unpack

from rlx_studio.compiler.compilation import Compilation
from rlx_studio.errors import StudioError
from rlx_studio.ir.graph import Graph
from rlx_studio.lab.measurement import Measurement
from rlx_studio.sanitise import plain
from rlx_studio.views.graph.annotation import annotate, launches_not_in
from rlx_studio.views.graph.dot import Direction, picture_dot
from rlx_studio.views.graph.gathering import gathered
from rlx_studio.views.graph.layout import lay_out
from rlx_studio.views.graph.narrowing import only_scope
from rlx_studio.views.graph.picture import graph_picture, stage_picture
from rlx_studio.views.tables.decisions import status_counts
from rlx_studio.views.tables.switches import changes
from rlx_studio.views.tables.timing import HOST_CLOCK_NOTE, SOFTWARE_NOTE
from rlx_studio.views.text import counted, tallied


class Options(TypedDict, total=False):
    scope: str | None
    """Draw only this, such as `layer3/self_attn`."""
    unfolded: bool
    """Draw every layer."""
    measurement: Measurement | None
    """Tint each launch by its share of the time."""
    baseline: Compilation | None
    """Mark the launches that this lacks, and list those that it alone has."""
    edited: frozenset[int]
    """Mark these launches as edited. A measurement knows its own."""
    direction: Direction


def graph_svg(source: Compilation | Graph, stage: str, **options: Unpack[Options]) -> str:
    """`stage` is `hir`, `mir` or `fusion`. For `hir`, the graph is enough."""
    return lay_out(graph_dot(source, stage, **options), "svg")


def graph_dot(source: Compilation | Graph, stage: str, **options: Unpack[Options]) -> str:
    measurement, baseline = options.get("measurement"), options.get("baseline")
    if (measurement or baseline) and stage != "fusion":
        raise StudioError("times and differences belong to launches: draw the fusion stage")
    if measurement and measurement.launch_ms is None:
        raise StudioError(f"{measurement.adapter} has no timestamps, so kernels have no times")
    scope = options.get("scope")
    folded = not (scope or options.get("unfolded"))
    if isinstance(source, Compilation):
        picture = stage_picture(source, stage, folded)
    elif stage == "hir":
        picture = graph_picture(source, folded)
    else:
        raise StudioError(f"the {stage} stage needs a compilation")
    if folded and stage != "mir":
        picture = gathered(picture)
    annotations, caption = {}, []
    if isinstance(source, Compilation):
        edited = options.get("edited", frozenset())
        annotations = annotate(picture, source, measurement, baseline, edited)
        if stage == "fusion":
            caption.append(f"Sites: {status_counts(source.folded.repeated_decisions)}")
        caption += _heat_caption(measurement) + _difference_caption(source, baseline)
    shown = only_scope(picture, scope) if scope else picture
    title = " · ".join(filter(None, (*_title(source, stage), scope)))
    return picture_dot(shown, plain(title), annotations, caption, options.get("direction", "tb"))


def _title(source: Compilation | Graph, stage: str) -> tuple[str, str]:
    if isinstance(source, Graph):
        return source.name, f"HIR, {counted(len(source.nodes), 'node')}"
    contents = {
        "hir": f"HIR, {counted(len(source.hir.nodes), 'node')}",
        "mir": f"MIR, {counted(len(source.mir.nodes), 'node')}",
        "fusion": f"fused, {counted(source.folded.launch_count, 'launch', 'launches')}",
    }
    return source.hir.name, contents[stage]


def _heat_caption(measurement: Measurement | None) -> list[str]:
    if measurement is None:
        return []
    how = "estimated a layer at a time" if measurement.estimated else "measured"
    software = [SOFTWARE_NOTE] * measurement.adapter.target.software
    notes = software + [HOST_CLOCK_NOTE] * measurement.host_clock
    notes += ["the result is wrong: its error is over the bound"] * measurement.wrong
    if measurement.too_noisy:
        notes.append("the run was too noisy: its times contradict each other")
    return [f"Shares of all kernel time, {how} on", plain(str(measurement.adapter)), *notes]


def _difference_caption(compilation: Compilation, baseline: Compilation | None) -> list[str]:
    if baseline is None:
        return []
    edits = ", ".join(changes(baseline.profile, compilation.profile)) or "the same profile"
    gone = (x.launch.name for x in launches_not_in(compilation, baseline) for _ in x.indices)
    return [plain(f"Against the baseline: {edits}"), plain(f"Gone: {tallied(gone) or 'nothing'}")]
