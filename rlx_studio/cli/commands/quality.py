"""`quality`: compare a profile with the unquantised model, on a text or on given inputs."""

from typing import Annotated

from typer import Option

from rlx_studio.cli.options import JsonOption, MaxKlOption, ModelArgument, Setup, TextOption
from rlx_studio.cli.output import display, print_json
from rlx_studio.errors import CheckError, StudioError


def quality(
    model: ModelArgument,
    text: TextOption = None,
    max_kl: MaxKlOption = None,
    window: Annotated[int, Option(metavar="N", help="The most tokens in a window.")] = 512,
    tokens: Annotated[
        int, Option(min=1, metavar="N", help="Of a longer text, judge this many from all over it.")
    ] = 8192,
    *,
    setup: Setup,
    as_json: JsonOption = False,
) -> None:
    """Compare a profile with the unquantised model, on a text or on given inputs.

    The text goes through prefill and cached decode. Ctrl-C reports the windows so far.
    """
    from rlx_studio.cli.json_output.quality import output_quality_record, quality_record
    from rlx_studio.cli.progress import follow
    from rlx_studio.lab.quality.search import check_max_kl
    from rlx_studio.lab.quality.text import Text
    from rlx_studio.views.studies.quality import output_quality_report, quality_report

    check_max_kl(max_kl)
    sized = setup.seq or setup.past is not None or setup.batch > 1
    if setup.phase or sized or (text and (setup.dims or setup.shapes)):
        raise StudioError("quality takes its shapes from the text or the inputs; see --window")
    if not text and (arrays := setup.arrays) is not None:
        if max_kl:
            raise StudioError("--max-kl needs --text; `verify --max-error` bounds other outputs")
        with setup.open(model, binds_arrays=True) as session:
            compared = follow(session.output_quality(arrays))
        if as_json:
            print_json(output_quality_record(compared))
        else:
            display(output_quality_report(session.model.name, compared))
        return
    if setup.inputs or not text:
        raise StudioError("give either --text FILE for a decoder, or --inputs IN.npz")
    passage = Text.read(text)
    with setup.open(model) as session:
        study = session.quality(passage, window=window, max_tokens=tokens)
        found = follow(study, keeps_part=max_kl is None)
    if as_json:
        print_json(quality_record(found, passage, max_kl))
    else:
        display(quality_report(session.model.name, found))
    if max_kl and found.kl.mean > max_kl:
        raise CheckError(f"the KL of {found.kl.mean:.3g} is beyond the bound of {max_kl:.3g}")
