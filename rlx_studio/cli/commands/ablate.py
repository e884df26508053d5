"""`ablate`: measure what each class with a site saves, gains and costs in error."""

from typing import Annotated

from typer import Option

from rlx_studio.cli import completion
from rlx_studio.cli.options import CsvOption, JsonOption, ModelArgument, Setup
from rlx_studio.cli.output import display, print_json, require_writable, write_csv
from rlx_studio.errors import StudioError


def ablate(
    model: ModelArgument,
    only: Annotated[
        list[str] | None,
        Option(
            "--class",
            metavar="CLASS",
            help="Only this one. Repeatable.",
            autocompletion=completion.classes,
        ),
    ] = None,
    sweep: Annotated[
        str | None, Option(metavar="seq=1,16,128", help="Plot the gains along seq, batch or past.")
    ] = None,
    csv: CsvOption = None,
    *,
    setup: Setup,
    as_json: JsonOption = False,
) -> None:
    """Measure what each class with a site saves, gains and costs in error."""
    from rlx_studio.cli.json_output.studies import ablation_record, sweep_record
    from rlx_studio.cli.progress import follow
    from rlx_studio.views.studies.ablation import ablation_table, sweep_plot

    require_writable(csv)
    along = None if sweep is None else _axis_and_values(sweep)
    with setup.open(model) as session:
        if along:
            points = follow(session.sweep(*along, only or ()), keeps_part=True)
            record, view = sweep_record(points), sweep_plot(points)
        else:
            ablation = follow(session.ablate(only or ()), keeps_part=True)
            record, view = ablation_record(ablation), ablation_table(ablation)
    if as_json:
        print_json(record)
    else:
        display(session.model.name + ("" if along else f" · {session.workload}"), view)
    write_csv(csv, record["classes"])


def _axis_and_values(sweep: str) -> tuple[str, list[int]]:
    axis, _, values = sweep.partition("=")
    try:
        return axis.strip().lower(), [int(value) for value in values.split(",")]
    except ValueError:
        raise StudioError(
            f"--sweep takes AXIS=N,N,..., as in seq=1,16,128, not {sweep!r}"
        ) from None
