"""`matrix`: run bench, ablate or tune over models, shapes and adapters."""

import json
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from rlx_studio.cli.options import JsonOption, PluginOption, RayOption
from rlx_studio.cli.output import display, note, print_json, write_csv
from rlx_studio.errors import CheckError
from rlx_studio.files import write_whole

if TYPE_CHECKING:
    from rlx_studio.lab.matrix.study import Matrix


def matrix(
    source: Annotated[
        Path, Argument(metavar="PLAN.toml", help="The study, models, shapes and adapters.")
    ],
    out: Annotated[
        Path | None,
        Option("-o", "--out", metavar="FOLDER", help="For the results. Default: PLAN-results."),
    ] = None,
    fresh: Annotated[bool, Option("--fresh", help="Measure every cell again.")] = False,
    ray: RayOption = None,
    plugins: PluginOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run bench, ablate or tune over models, shapes and adapters.

    Finished cells are kept, so the same command resumes after an interruption.
    """
    from rlx_studio.cli.progress import follow
    from rlx_studio.lab.matrix.journal import Journal
    from rlx_studio.lab.matrix.plan import read_plan
    from rlx_studio.lab.matrix.study import run_matrix, tuned_profiles
    from rlx_studio.lab.studies.study import Study
    from rlx_studio.views.studies.matrix import matrix_page, matrix_table

    plan = read_plan(source)
    journal = Journal(folder := out or source.with_name(f"{source.stem}-results"))
    if fresh:
        journal.clear()
    result = follow(Study(partial(run_matrix, plan, journal, ray)), keeps_part=True)
    profiles = tuned_profiles(result)
    record = {
        "study": plan.study,
        "resumed": result.resumed,
        "profiles": list(profiles),
        "rows": (rows := _rows(result)),
    }
    if as_json:
        print_json(record)
    else:
        display(matrix_table(result))
    write_whole(folder / "matrix.json", json.dumps(record, indent=2))
    write_csv(folder / "matrix.csv", rows)
    write_whole(folder / "matrix.html", matrix_page(result))
    for name, profile in profiles.items():
        profile.save(folder / name)
    resumed = f" Cells from an earlier run: {result.resumed}." if result.resumed else ""
    written = ", ".join(["matrix.csv", "matrix.json", "matrix.html", *profiles])
    note(f"Wrote {written} in {folder}.{resumed}")
    if left := sum(cell.status != "done" for cell in result.cells):
        raise CheckError(f"{left} of {len(result.cells)} cells have no result; a rerun tries them")


def _rows(result: "Matrix") -> list[dict[str, Any]]:
    """One for each gain of each cell, or one for a cell that has none."""
    from rlx_studio.lab.matrix.cells import Gain

    rows = []
    for number, cell in enumerate(result.cells, start=1):
        shared = {"cell": number} | asdict(cell)
        del shared["gains"], shared["profile"]
        for class_id, *figures, failure in cell.gains or [[None] * len(Gain._fields)]:
            own = dict(zip(Gain._fields[1:-1], figures, strict=True))
            rows.append(shared | {"class": class_id, **own, "failure": failure or cell.failure})
    return rows
