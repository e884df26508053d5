"""`report`: write one HTML page of the graph, the decisions, the kernel times and the profile."""

from pathlib import Path
from typing import Annotated

from typer import Option

from rlx_studio.cli.options import JsonOption, MeasuredOption, ModelArgument, Setup
from rlx_studio.cli.output import announce_file, require_writable
from rlx_studio.files import write_whole


def report(
    model: ModelArgument,
    out: Annotated[Path, Option("-o", "--out", metavar="OUT.html", help="The file to write.")],
    ablate: Annotated[bool, Option("--ablate", help="Add what each class gains.")] = False,
    measured: MeasuredOption = None,
    *,
    setup: Setup,
    as_json: JsonOption = False,
) -> None:
    """Write one HTML page of the graph, the decisions, the kernel times and the profile."""
    from rlx_studio.cli.progress import follow
    from rlx_studio.views.report import report_html

    require_writable(out)
    with setup.open(model, measured=measured) as session:
        compilation, measurement = session.compile(), session.measure()
        ablation = follow(session.ablate(), keeps_part=True) if ablate else None
        write_whole(out, report_html(compilation, session.workload, measurement, ablation))
    announce_file(out, as_json)
