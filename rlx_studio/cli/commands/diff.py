"""`diff`: compare two profiles: decisions, launches, memory, time and error."""

from typing import Annotated

from typer import Argument

from rlx_studio.cli import completion
from rlx_studio.cli.options import JsonOption, ModelArgument, Setup, with_profile
from rlx_studio.cli.output import display, print_json


def diff(
    model: ModelArgument,
    a: Annotated[
        str,
        Argument(
            metavar="A", help="A preset's name, or a file.", autocompletion=completion.profiles
        ),
    ],
    b: Annotated[
        str,
        Argument(
            metavar="B",
            help="Another. --set, --on, --kernels and the like change it.",
            autocompletion=completion.profiles,
        ),
    ],
    *,
    setup: Setup,
    as_json: JsonOption = False,
) -> None:
    """Compare two profiles: decisions, launches, memory, time and error."""
    from rlx_studio.cli.json_output.studies import difference_record
    from rlx_studio.cli.progress import follow
    from rlx_studio.profile import load_profile
    from rlx_studio.views.studies.reports import difference_report

    first = load_profile(a)
    with with_profile(setup, b).open(model) as session:
        difference = follow(session.diff(first, session.profile))
    if as_json:
        print_json(difference_record(difference))
    else:
        display(f"{session.model.name} · {session.workload}", difference_report(difference))
