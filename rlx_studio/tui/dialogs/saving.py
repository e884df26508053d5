"""The dialogs that save a profile, a graph or a report."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from rlx_studio.errors import StudioError
from rlx_studio.files import write_whole
from rlx_studio.lab.session import Session
from rlx_studio.lab.studies.ablation import Ablation
from rlx_studio.profile.upstream import carry_over
from rlx_studio.tui.dialogs.base import SaveAs
from rlx_studio.tui.state.compile_loop import CompileLoop
from rlx_studio.views.graph.picture import GraphStage
from rlx_studio.views.graph.svg import graph_svg
from rlx_studio.views.report import report_html


def profile_dialog(session: Session) -> SaveAs:
    """A model that does not compile still has a profile to export."""
    try:
        carried = session.carry_over()
    except StudioError:
        carried = carry_over(session.profile)
    note = f"{carried}\nTimes and errors are those of Studio's kernels."
    return SaveAs("Export the profile", f"{file_stem(session)}.rlx.toml", note, session.export)


def graph_dialog(loop: CompileLoop, stage: GraphStage) -> SaveAs:
    """A model that has not compiled still has its HIR."""
    session, compiled, measurement = loop.session, loop.compiled, loop.fresh_measurement
    stage = stage if compiled else "hir"
    heat = measurement if stage == "fusion" and measurement and measurement.launch_ms else None

    def svg() -> str:
        if compiled is None:
            return graph_svg(session.hir, stage)
        edited = session.edited_launches(compiled.compilation)
        return graph_svg(compiled.compilation, stage, measurement=heat, edited=edited)

    note = "Draws the stage that the graph pane shows."
    return SaveAs("Save the graph", f"{file_stem(session)}.{stage}.svg", note, _of(svg))


def report_dialog(loop: CompileLoop, ablation: Ablation | None) -> SaveAs:
    assert loop.compiled
    session, compilation = loop.session, loop.compiled.compilation
    page = partial(report_html, compilation, session.workload, loop.fresh_measurement, ablation)
    note = "One page with the graph, the times, the decisions, the profile, and gains if measured."
    return SaveAs("Save a report", f"{file_stem(session)}.html", note, _of(page))


def _of(text: Callable[[], str]) -> Callable[[Path], None]:
    return lambda path: write_whole(path, text())


def file_stem(session: Session) -> str:
    return re.sub(r"[^\w.-]+", "_", Path(session.model.name).name) or "model"
