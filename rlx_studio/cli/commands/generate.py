"""`generate`: continue a prompt, greedily unless told: a prefill, then cached decode."""

from dataclasses import replace
from typing import Annotated

from typer import Option

from rlx_studio.cli.options import JsonOption, ModelArgument, Setup
from rlx_studio.cli.output import note, note_random_weights, print_json, print_text
from rlx_studio.errors import StudioError


def generate(
    model: ModelArgument,
    prompt: Annotated[str | None, Option(metavar="TEXT", help="Text to continue.")] = None,
    tokens: Annotated[str | None, Option(metavar="1,2,3", help="Token ids to continue.")] = None,
    max_new: Annotated[int, Option(min=1, metavar="N", help="The most tokens to add.")] = 32,
    chat: Annotated[
        bool, Option("--chat", help="Put the prompt through the model's chat template.")
    ] = False,
    temperature: Annotated[
        float | None, Option(metavar="T", help="Sets sampling.temperature; 0 is greedy.")
    ] = None,
    top_k: Annotated[int | None, Option(metavar="K", help="Sets sampling.top_k.")] = None,
    top_p: Annotated[float | None, Option(metavar="P", help="Sets sampling.top_p.")] = None,
    seed: Annotated[int | None, Option(metavar="N", help="Sets sampling.seed.")] = None,
    *,
    setup: Setup,
    as_json: JsonOption = False,
) -> None:
    """Continue a prompt, greedily unless told: a prefill, then cached decode."""
    start = _start(prompt, tokens)
    if chat and prompt is None:
        raise StudioError("--chat takes a --prompt, not --tokens")
    sampling = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "seed": seed}
    keys = [f"sampling.{key}={value}" for key, value in sampling.items() if value is not None]
    edits = replace(setup.edits, settings=[*(setup.edits.settings or ()), *keys])
    with replace(setup, edits=edits).open(model) as session:
        if keys and temperature is None and not session.profile.sampling.temperature:
            note("The temperature is 0, so decoding is greedy; --temperature makes it draw.")
        generation = session.generate(start, max_new, chat=chat)
    setup.note_ignored_lengths("the prompt")
    note_random_weights(session.model)
    new_tokens, text = generation.tokens, generation.text
    if as_json:
        print_json({"tokens": new_tokens} | ({} if text is None else {"text": text}))
    else:
        print_text(",".join(map(str, new_tokens)) if text is None else text)


def _start(prompt: str | None, tokens: str | None) -> str | list[int]:
    if prompt is not None and tokens is None:
        return prompt
    if tokens is None or prompt is not None:
        raise StudioError("generate takes one of --prompt TEXT and --tokens 1,2,3")
    try:
        return [int(token) for token in tokens.split(",")]
    except ValueError:
        raise StudioError(f"--tokens takes integers between commas, not {tokens!r}") from None
