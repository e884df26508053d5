"""`samples`: list the bundled models."""

from rlx_studio.cli.options import JsonOption
from rlx_studio.cli.output import display, print_json, table


def samples(as_json: JsonOption = False) -> None:
    """List the bundled models, which need no download."""
    from rlx_studio.lab.catalog import samples as bundled_samples

    rows = [(sample.name, sample.description) for sample in bundled_samples()]
    if as_json:
        print_json([{"name": name, "description": description} for name, description in rows])
    else:
        display(table(("name", "description"), rows))
