"""`classes` and `samples`."""

from typing import Annotated

from typer import Option

from rlx_studio.cli.options import Json
from rlx_studio.cli.output import display, print_json, table


def classes(
    unbuilt: Annotated[bool, Option("--all", help="Also those that are not built.")] = False,
    as_json: Json = False,
) -> None:
    """List the fusion classes that --on and --off take."""
    from rlx_studio.cli.records import class_records
    from rlx_studio.profile.registry import BUILT_CLASSES, CLASSES

    records = class_records(CLASSES if unbuilt else BUILT_CLASSES)
    if as_json:
        print_json(records)
        return
    columns = ("name", "group", "origin", "support", "meaning")
    by_group = sorted(records, key=lambda record: record["group"])
    display(table(columns, ([record[column] for column in columns] for record in by_group)))


def samples(as_json: Json = False) -> None:
    """List the bundled models, which need no download."""
    from rlx_studio.lab.catalog import samples as bundled_samples

    rows = [(sample.name, sample.description) for sample in bundled_samples()]
    if as_json:
        print_json([{"name": name, "description": description} for name, description in rows])
    else:
        display(table(("name", "description"), rows))
