"""`check`: fail if a profile's fusions no longer fire, or its error bound no longer holds."""

from typing import Annotated

from typer import Argument, Option

from rlx_studio.cli import completion
from rlx_studio.cli.options import (
    JsonOption,
    ModelArgument,
    Setup,
    TargetOption,
    TextOption,
    with_profile,
)
from rlx_studio.cli.output import display, print_json
from rlx_studio.errors import CheckError, StudioError


def check(
    source: Annotated[
        str,
        Argument(
            metavar="PROFILE",
            help="A tuned file, or any other profile.",
            autocompletion=completion.profiles,
        ),
    ],
    model: ModelArgument,
    slower_by: Annotated[
        float | None,
        Option(min=0, metavar="PERCENT", help="Also fail if a step is this much slower."),
    ] = None,
    text: TextOption = None,
    target: TargetOption = None,
    *,
    setup: Setup,
    as_json: JsonOption = False,
) -> None:
    """Fail if a profile's fusions no longer fire, or its error bound no longer holds."""
    from rlx_studio.cli.json_output.studies import check_record
    from rlx_studio.cli.progress import follow
    from rlx_studio.views.studies.reports import check_report

    with with_profile(setup, source).open(model, target=target) as session:
        shaped = setup.phase or setup.seq or setup.past is not None or setup.batch > 1
        if shaped and session.profile.evidence:
            raise StudioError(f"{source} records its own shapes, so check takes none")
        result = follow(session.check(slower_by=slower_by and slower_by / 100, text=text))
    if as_json:
        print_json(check_record(result))
    else:
        display(check_report(result))
    if not result.passed:
        raise CheckError(f"{source} does not hold for {session.model.name}")
