"""Times that cannot all be true are never shown without a word."""

import io
import json

import pytest
from rich.console import Console

from rlx_studio import Session
from rlx_studio.cli.json_output.results import bench_record
from rlx_studio.lab.measurement import Measurement
from rlx_studio.lab.studies.roofline import Analysis, Ceilings, LaunchCost, bounded
from rlx_studio.tui.panes import header
from rlx_studio.views.graph.svg import graph_svg
from rlx_studio.views.report import report_html
from rlx_studio.views.studies.costs import cost_table
from rlx_studio.views.studies.trace import chrome_trace
from rlx_studio.views.tables import dumps, timing
from rlx_studio.views.tables.kernels import kernel_rows, why_slow


@pytest.fixture(scope="module")
def session():
    with Session("exemplar:GemmBias", backend="numpy", isolate=False) as opened:
        yield opened


def shown(*renderables):
    console = Console(file=io.StringIO(), width=200)
    console.print(*renderables)
    return console.file.getvalue()


@pytest.mark.parametrize(
    ("gpu_ms", "launch_ms", "reasons"),
    [
        (9, (4, 5), []),
        (8, (4, 5), []),
        (None, None, []),
        (11, (4, 5), ["the device's time is above the step's"]),
        (9, (10.5, 0.1), ["a kernel's time is above the step's"]),
        (6, (4, 5), ["the kernels add up to far more than the whole"]),
        (None, (7, 7), ["the kernels add up to far more than the whole"]),
        (9, (9, 0), ["a kernel took no time"]),
    ],
)
def test_what_contradicts_a_step_of_10_ms(session, gpu_ms, launch_ms, reasons):
    assert list(Measurement(session.adapter, 10, gpu_ms, launch_ms, 0, False).too_noisy) == reasons


@pytest.mark.parametrize(("gpu_ms", "noisy"), [(9, False), (11, True)])
def test_every_view_of_a_measurement_says_so(session, gpu_ms, noisy):
    compilation = session.compile()
    program = compilation.program
    measurement = Measurement(session.adapter, 10, gpu_ms, (8,), 0, False)
    views = [
        shown(dumps.summary(measurement)),
        shown(*header._figures(measurement)),
        shown(timing.kernel_total(measurement)),
        report_html(compilation, session.workload, measurement).partition("<svg")[0],
        graph_svg(compilation, "fusion", measurement=measurement),
        json.dumps(chrome_trace(program, measurement)),
    ]
    assert ["too noisy" in view for view in views] == [noisy] * len(views)
    assert bool(bench_record(program, measurement, None)["too_noisy"]) is noisy


@pytest.mark.parametrize(("ms", "noisy"), [(8, False), (2, True)])
def test_a_kernel_under_its_floor_is_given_no_bound(session, ms, noisy):
    program, ceilings = session.compile().program, Ceilings(0.002, 1, 1)
    measurement = Measurement(session.adapter, 10, 9, (ms,), 0, False)
    analysis = Analysis(ceilings, (bounded(LaunchCost(4_000_000, 1, ms), ceilings),))
    (row,) = kernel_rows(session.compile().folded, measurement, 0)
    for view in shown(cost_table(program, analysis)), shown(why_slow(row, analysis)):
        assert ("too noisy" in view, "memory" in view, "200%" in view) == (noisy, not noisy, False)
    record = bench_record(program, measurement, analysis)
    assert bool(record["too_noisy"]) is record["launches"][0]["under_floor"] is noisy
