"""One HTML page of a compilation, which asks nothing of any other file or host."""

from pathlib import Path

from rich.console import Console
from rich.text import Text

from rlx_studio.compiler.compilation import Compilation
from rlx_studio.lab.measurement import Measurement
from rlx_studio.lab.studies.ablation import Ablation
from rlx_studio.models.model import Workload
from rlx_studio.sanitise import plain
from rlx_studio.views import text
from rlx_studio.views.graph.svg import graph_svg
from rlx_studio.views.studies import cells, quality
from rlx_studio.views.studies.ablation import gain_of, shares_of_step
from rlx_studio.views.tables import decisions, timing
from rlx_studio.views.tables.kernels import kernel_rows
from rlx_studio.views.tables.lifetimes import bytes_alive, bytes_allocated


def report_html(
    compilation: Compilation,
    workload: Workload,
    measurement: Measurement | None = None,
    ablation: Ablation | None = None,
) -> str:
    import jinja2

    program = compilation.program
    heat = measurement if measurement and measurement.launch_ms else None
    edited = measurement.edited if measurement else frozenset()
    svg = graph_svg(compilation, "fusion", measurement=heat, edited=edited)
    sites = decisions.fold_decisions(compilation.folded.repeated_decisions)
    statuses = sorted(decisions.CURIOUS_FIRST, key=decisions.answer_first)
    gains = ablation.classes if ablation else ()
    spans = {row.class_id: shares_of_step(row.change) for row in gains if row.change}

    pages = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    pages.globals |= {"decisions": decisions, "text": text, "timing": timing, "cells": cells}
    pages.globals |= {"quality": quality}
    pages.filters |= {"runs": _runs, "gain": gain_of, "plain": plain}
    return pages.from_string(Path(__file__).with_suffix(".html").read_text("utf-8")).render(
        compilation=compilation,
        workload=workload,
        measurement=measurement,
        ablation=ablation,
        svg=svg[svg.index("<svg") :],
        kernels=sorted(
            kernel_rows(compilation.folded, measurement, workload.past), key=lambda row: -row.share
        ),
        by_status={x: [y for y in sites if y.status is x] for x in statuses},
        spans=spans,
        reach=max((abs(share) for span in spans.values() for share in span), default=0) or 1,
        held=bytes_allocated(program),
        peak=max(bytes_alive(program), default=0),
    )


def _runs(styled: Text) -> list[tuple[str, str]]:
    """Each run of text with its style, whose words are the page's CSS classes."""
    runs = Text.assemble(styled).render(Console())
    return [(run.text, str(run.style or "")) for run in runs]
