"""`tune`: search for a faster profile, verify it and write it."""

from pathlib import Path
from typing import Annotated

from typer import Option

from rlx_studio.cli.options import JsonOption, MaxErrorOption, ModelArgument, Setup
from rlx_studio.cli.output import display, note, print_json, require_writable
from rlx_studio.errors import StudioError


def tune(
    model: ModelArgument,
    out: Annotated[Path, Option("-o", "--out", metavar="OUT.rlx.toml", help="The file to write.")],
    budget: Annotated[float, Option(metavar="SECONDS", help="How long to take.")] = 60,
    max_error: MaxErrorOption = None,
    *,
    setup: Setup,
    as_json: JsonOption = False,
) -> None:
    """Search for a faster profile, verify it and write it.

    A decoder is tuned for both phases, unless --phase names one. Precision and storage formats are
    tried only under --max-error. Ctrl-C keeps the best so far.
    """
    from rlx_studio.cli.json_output.studies import tuning_record
    from rlx_studio.cli.progress import follow
    from rlx_studio.views.studies.reports import tuning_report

    require_writable(out)
    with setup.open(model) as session:
        study = session.tune(budget, max_error=max_error, both_phases=setup.phase is None)
        tuning = follow(study, keeps_part=True)
    try:
        tuning.profile.save(out)
    except StudioError as error:
        note(tuning.profile.to_toml_str())
        raise StudioError(f"{error}; the tuned profile is printed above") from error
    if as_json:
        print_json({"out": str(out)} | tuning_record(tuning))
    else:
        display(tuning_report(tuning), f"Wrote {out}.")
