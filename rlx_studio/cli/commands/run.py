"""`run`: run one forward pass. Its shapes follow the inputs."""

from pathlib import Path
from typing import Annotated

from typer import Option

from rlx_studio.cli.options import JsonOption, ModelArgument, Setup
from rlx_studio.cli.output import note_random_weights, print_json, print_text
from rlx_studio.errors import StudioError
from rlx_studio.sanitise import plain


def run(
    model: ModelArgument,
    out: Annotated[Path, Option("-o", "--out", metavar="OUT.npz", help="Where the outputs go.")],
    *,
    setup: Setup,
    as_json: JsonOption = False,
) -> None:
    """Run one forward pass. Its shapes follow the inputs."""
    from rlx_studio.cli.json_output.results import outputs_record
    from rlx_studio.lab.npz import write_arrays

    if setup.phase == "decode" or setup.past:
        option = "--past" if setup.past else "--phase decode"
        raise StudioError(
            f"run makes one pass with no cache, so it takes no {option}; see generate"
        )
    with setup.open(model, binds_arrays=True) as session:
        outputs = session.run(setup.arrays)
    write_arrays(out, outputs)
    note_random_weights(session.model)
    if as_json:
        print_json(outputs_record(outputs, out))
    else:
        listed = ", ".join(f"{plain(name)} {list(array.shape)}" for name, array in outputs.items())
        print_text(f"Wrote {listed} to {out}.")
