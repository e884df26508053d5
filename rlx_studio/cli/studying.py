"""`ablate`, `verify`, `tune`, `check` and `diff`: the commands that take many runs."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rlx_studio.cli import completion
from rlx_studio.cli.options import Csv, Json, Model, Setup
from rlx_studio.cli.output import display, note, print_json, require_writable, write_csv
from rlx_studio.errors import CheckError, StudioError

MaxError = Annotated[
    float | None,
    Option(metavar="E", help="The cost to allow, as a fraction of the largest output."),
]


def ablate(
    model: Model,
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
    csv: Csv = None,
    *,
    setup: Setup,
    as_json: Json = False,
) -> None:
    """Measure what each class with a site saves, gains and costs in error."""
    from rlx_studio.cli.following import follow
    from rlx_studio.cli.study_records import ablation_record, sweep_record
    from rlx_studio.views.tuning.ablation import ablation_table, sweep_plot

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


def verify(
    model: Model,
    inputs: Annotated[
        Path | None, Option(metavar="IN.npz", help="Arrays by name. Default: seeded random ones.")
    ] = None,
    max_error: MaxError = None,
    csv: Csv = None,
    *,
    setup: Setup,
    as_json: Json = False,
) -> None:
    """Compare with the float64 reference, and on failure find the class and the kernel."""
    from rlx_studio.cli.arrays import read_arrays
    from rlx_studio.cli.following import follow
    from rlx_studio.cli.study_records import verification_record
    from rlx_studio.views.tuning.reports import verification_report

    require_writable(csv)
    if inputs and (setup.phase == "decode" or setup.past):
        raise StudioError("--inputs starts from an empty cache, so it takes no decode or --past")
    arrays = read_arrays(inputs) if inputs else None
    with setup.open(model) as session:
        result = follow(session.verify(arrays, max_error=max_error))
    record = verification_record(result)
    if as_json:
        print_json(record)
    else:
        heading = f"{session.model.name} · {result.workload} · {result.adapter}"
        display(heading, verification_report(result))
    write_csv(csv, [{"kind": x} | row for x in ("layer", "output") for row in record[f"{x}s"]])
    if not result.passed:
        error, bound = result.accuracy.error, result.accuracy.bound
        what = "cost" if result.accuracy.correct else "error"
        raise CheckError(f"the {what} of {error:.2g} is beyond the bound of {bound:.2g}")


def tune(
    model: Model,
    out: Annotated[Path, Option("-o", "--out", metavar="OUT.rlx.toml", help="The file to write.")],
    budget: Annotated[float, Option(metavar="SECONDS", help="How long to take.")] = 60,
    max_error: MaxError = None,
    *,
    setup: Setup,
    as_json: Json = False,
) -> None:
    """Search for a faster profile, verify it and write it.

    A decoder is tuned for both phases, unless --phase names one. Precision and storage formats are
    tried only under --max-error. Ctrl-C keeps the best so far.
    """
    from rlx_studio.cli.following import follow
    from rlx_studio.cli.study_records import tuning_record
    from rlx_studio.views.tuning.reports import tuning_report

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


def check(
    source: Annotated[
        str,
        Argument(
            metavar="PROFILE",
            help="A tuned file, or any other profile.",
            autocompletion=completion.profiles,
        ),
    ],
    model: Model,
    slower_by: Annotated[
        float | None,
        Option(min=0, metavar="PERCENT", help="Also fail if a step is this much slower."),
    ] = None,
    *,
    setup: Setup,
    as_json: Json = False,
) -> None:
    """Fail if a profile's fusions no longer fire, or its error bound no longer holds."""
    from rlx_studio.cli.following import follow
    from rlx_studio.cli.study_records import check_record
    from rlx_studio.views.tuning.reports import check_report

    with _with_profile(setup, source).open(model) as session:
        shaped = setup.phase or setup.seq or setup.past is not None or setup.batch > 1
        if shaped and session.profile.evidence:
            raise StudioError(f"{source} records its own shapes, so check takes none")
        result = follow(session.check(slower_by=slower_by and slower_by / 100))
    if as_json:
        print_json(check_record(result))
    else:
        display(check_report(result))
    if not result.passed:
        raise CheckError(f"{source} does not hold for {session.model.name}")


def diff(
    model: Model,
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
            help="Another. --set, --on and --off change it.",
            autocompletion=completion.profiles,
        ),
    ],
    *,
    setup: Setup,
    as_json: Json = False,
) -> None:
    """Compare two profiles: decisions, launches, memory, time and error."""
    from rlx_studio.cli.following import follow
    from rlx_studio.cli.study_records import difference_record
    from rlx_studio.profile import load_profile
    from rlx_studio.views.tuning.reports import difference_report

    first = load_profile(a)
    with _with_profile(setup, b).open(model) as session:
        difference = follow(session.diff(first, session.profile))
    if as_json:
        print_json(difference_record(difference))
    else:
        display(f"{session.model.name} · {session.workload}", difference_report(difference))


def _with_profile(setup: Setup, source: str) -> Setup:
    if setup.profile is not None:
        raise StudioError("this command takes its profiles as arguments, and not as --profile")
    return replace(setup, profile=source)


def _axis_and_values(sweep: str) -> tuple[str, list[int]]:
    axis, _, values = sweep.partition("=")
    try:
        return axis.strip().lower(), [int(value) for value in values.split(",")]
    except ValueError:
        raise StudioError(
            f"--sweep takes AXIS=N,N,..., as in seq=1,16,128, not {sweep!r}"
        ) from None
