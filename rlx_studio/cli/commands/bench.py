"""`bench`: time one step, and each of its kernels."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from rlx_studio.cli.options import CsvOption, JsonOption, ModelArgument, Setup
from rlx_studio.cli.output import (
    display,
    note,
    print_json,
    require_writable,
    write_csv,
)
from rlx_studio.errors import CheckError
from rlx_studio.files import write_whole


def bench(
    model: ModelArgument,
    verify: Annotated[bool, Option(help="Also compare the outputs with the reference.")] = True,
    why: Annotated[
        bool, Option("--why", help="Set each kernel against the adapter's measured ceilings.")
    ] = False,
    trace: Annotated[
        Path | None, Option(metavar="OUT.json", help="Write a trace that Perfetto opens.")
    ] = None,
    csv: CsvOption = None,
    *,
    setup: Setup,
    as_json: JsonOption = False,
) -> None:
    """Time one step, and each of its kernels."""
    from rlx_studio.cli.json_output.results import bench_record
    from rlx_studio.views.studies.trace import chrome_trace

    require_writable(trace, csv)
    with setup.open(model) as session:
        measurement = session.measure(verify=verify)
        compilation = session.compile()
        analysis = session.analyse(compilation, measurement).result() if why else None
    note(*compilation.log)
    record = bench_record(compilation.program, measurement, analysis)
    if as_json:
        print_json(record)
    else:
        from rlx_studio.views.studies.costs import cost_table
        from rlx_studio.views.tables import dumps

        kernels = (
            cost_table(compilation.program, analysis)
            if analysis
            else dumps.kernel_table(compilation, measurement, past=session.workload.past)
        )
        heading = f"{session.model.name} · {session.workload}"
        display(heading, dumps.summary(measurement), "", kernels)
    write_csv(csv, record["launches"])
    if trace:
        write_whole(trace, json.dumps(chrome_trace(compilation.program, measurement)))
    if (accuracy := measurement.accuracy) and not accuracy.passed:
        raise CheckError(
            f"these times are of a wrong result: its error of {accuracy.error:.2g}"
            f" is beyond the bound of {accuracy.bound:.2g}. `verify` names the cause"
        )
