"""`verify`: compare with the float64 reference, and on failure find the class and the kernel."""

from rlx_studio.cli.options import CsvOption, JsonOption, MaxErrorOption, ModelArgument, Setup
from rlx_studio.cli.output import display, print_json, require_writable, write_csv
from rlx_studio.errors import CheckError, StudioError


def verify(
    model: ModelArgument,
    max_error: MaxErrorOption = None,
    csv: CsvOption = None,
    *,
    setup: Setup,
    as_json: JsonOption = False,
) -> None:
    """Compare with the float64 reference, and on failure find the class and the kernel."""
    from rlx_studio.cli.json_output.studies import verification_record
    from rlx_studio.cli.progress import follow
    from rlx_studio.views.studies.reports import verification_report

    require_writable(csv)
    if setup.inputs and (setup.phase == "decode" or setup.past):
        raise StudioError("--inputs starts from an empty cache, so it takes no decode or --past")
    with setup.open(model, binds_arrays=True) as session:
        result = follow(session.verify(setup.arrays, max_error=max_error))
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
