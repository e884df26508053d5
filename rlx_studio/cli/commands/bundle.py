"""`bundle`: write a model as a folder that runs without Studio, in Python or in a browser."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option

from rlx_studio.cli import completion
from rlx_studio.cli.options import JsonOption, ModelArgument, Setup
from rlx_studio.cli.output import note, print_json, print_text
from rlx_studio.errors import StudioError


def bundle(
    model: ModelArgument,
    out: Annotated[Path, Option("-o", "--out", metavar="FOLDER", help="The folder to write.")],
    target: Annotated[
        str,
        Option(
            metavar="NAME|FILE",
            help="webgpu, apple, nvidia, a file of `doctor --save-target`, or here: this adapter.",
            autocompletion=completion.targets,
        ),
    ] = "webgpu",
    context: Annotated[
        int | None,
        Option(min=2, metavar="N", help="The most tokens that a decoder takes. Default: 1024."),
    ] = None,
    *,
    setup: Setup,
    as_json: JsonOption = False,
) -> None:
    """Write a model as a folder that runs without Studio, in Python or in a browser.

    A decoder's has both phases, and --seq is how many tokens its prefill takes at a time.
    Any other model's takes the shapes of this step, and --inputs is its sample.
    """
    from rlx_studio.cli.progress import follow
    from rlx_studio.profile.targets import HERE
    from rlx_studio.views.studies.bundles import bundle_in_words

    with setup.open(model, target=None if target == HERE else target) as session:
        if session.model.generates and (setup.phase or setup.past is not None):
            raise StudioError("a decoder's bundle has both phases; --context sets its length")
        written = follow(session.bundle(out, target=target, context=context, chunk=setup.seq))
    if session.model.random_weights:
        note(f"{session.model.name} has seeded random weights, and so has the bundle.")
    if as_json:
        print_json(asdict(written) | {"folder": str(out)})
    else:
        print_text(bundle_in_words(written))
