"""`tune`: search for a faster profile, verify it and write it."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from rlx_studio.cli.options import (
    JsonOption,
    MaxErrorOption,
    MaxKlOption,
    ModelArgument,
    Setup,
    TextOption,
)
from rlx_studio.cli.output import display, note, print_json, require_writable
from rlx_studio.errors import StudioError


def tune(
    model: ModelArgument,
    out: Annotated[Path, Option("-o", "--out", metavar="OUT.rlx.toml", help="The file to write.")],
    budget: Annotated[float, Option(metavar="SECONDS", help="How long to take.")] = 60,
    max_error: MaxErrorOption = None,
    text: TextOption = None,
    max_kl: MaxKlOption = None,
    objective: Annotated[
        Literal["time", "size"] | None, Option(help="What --text minimises. Default: time.")
    ] = None,
    upstream: Annotated[
        bool, Option("--upstream", help="Search only what upstream RLX can act on.")
    ] = False,
    *,
    setup: Setup,
    as_json: JsonOption = False,
) -> None:
    """Search for a faster profile, verify it and write it.

    A decoder is tuned for both phases, unless --phase names one. Precision and storage formats are
    tried only under --max-error. Ctrl-C keeps the best so far.

    With --text and --max-kl, it chooses a format for each weight instead, along with the cache's
    form and the arithmetic, by how far they move the model's predictions on that text.
    """
    from rlx_studio.cli.json_output.studies import tuning_record
    from rlx_studio.cli.progress import follow
    from rlx_studio.lab.quality.text import Text
    from rlx_studio.views.studies.quality import mix_report
    from rlx_studio.views.studies.reports import tuning_report

    require_writable(out)
    if (text or objective or max_kl is not None) and (not text or max_kl is None):
        raise StudioError("a search for a mix of formats needs both --text and --max-kl")
    if text and max_error is not None:
        raise StudioError("--text is judged by --max-kl, so it takes no --max-error")
    if text and upstream:
        raise StudioError("upstream RLX has no weight formats for --text to choose")
    passage = Text.read(text) if text else None
    with setup.open(model) as session:
        if passage and max_kl is not None:
            study = session.tune_on_text(passage, max_kl, objective or "time", budget)
        else:
            study = session.tune(
                budget, max_error=max_error, both_phases=setup.phase is None, upstream=upstream
            )
        tuning = follow(study, keeps_part=True)
        carried = session.carry_over(tuning.profile) if upstream else None
    try:
        tuning.profile.save(out)
    except StudioError as error:
        note(tuning.profile.to_toml_str())
        raise StudioError(f"{error}; the tuned profile is printed above") from error
    if as_json:
        print_json({"out": str(out)} | tuning_record(tuning))
    else:
        display((mix_report if text else tuning_report)(tuning), f"Wrote {out}.")
    if carried:
        note(carried)
