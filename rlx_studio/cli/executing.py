"""`run`, `generate` and `bench`: the commands that run a model."""

import json
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from rlx_studio.cli.options import Csv, Json, Model, Setup
from rlx_studio.cli.output import display, note, print_json, print_text, require_writable, write_csv
from rlx_studio.errors import CheckError, StudioError
from rlx_studio.files import write_whole
from rlx_studio.names import plain

if TYPE_CHECKING:
    from rlx_studio.lab.session import Session


def run(
    model: Model,
    out: Annotated[Path, Option("-o", "--out", metavar="OUT.npz", help="Where the outputs go.")],
    inputs: Annotated[
        Path | None, Option(metavar="IN.npz", help="Arrays by name. Default: seeded random ones.")
    ] = None,
    *,
    setup: Setup,
    as_json: Json = False,
) -> None:
    """Run one forward pass. Its shapes follow the inputs."""
    from rlx_studio.cli.arrays import read_arrays, write_arrays
    from rlx_studio.cli.records import outputs_record

    if setup.phase == "decode" or setup.past:
        option = "--past" if setup.past else "--phase decode"
        raise StudioError(
            f"run makes one pass with no cache, so it takes no {option}; see generate"
        )
    arrays = read_arrays(inputs) if inputs else None
    with setup.open(model) as session:
        outputs = session.run(arrays)
    write_arrays(out, outputs)
    _note_random_weights(session)
    if as_json:
        print_json(outputs_record(outputs, out))
    else:
        listed = ", ".join(f"{plain(name)} {list(array.shape)}" for name, array in outputs.items())
        print_text(f"Wrote {listed} to {out}.")


def generate(
    model: Model,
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
    as_json: Json = False,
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
    _note_random_weights(session)
    new_tokens, text = generation.tokens, generation.text
    if as_json:
        print_json({"tokens": new_tokens} | ({} if text is None else {"text": text}))
    else:
        print_text(",".join(map(str, new_tokens)) if text is None else text)


def bench(
    model: Model,
    verify: Annotated[bool, Option(help="Also compare the outputs with the reference.")] = True,
    why: Annotated[
        bool, Option("--why", help="Set each kernel against the adapter's measured ceilings.")
    ] = False,
    trace: Annotated[
        Path | None, Option(metavar="OUT.json", help="Write a trace that Perfetto opens.")
    ] = None,
    csv: Csv = None,
    *,
    setup: Setup,
    as_json: Json = False,
) -> None:
    """Time one step, and each of its kernels."""
    from rlx_studio.cli.records import bench_record
    from rlx_studio.views.tuning.trace import chrome_trace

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
        from rlx_studio.views import dumps
        from rlx_studio.views.tuning.costs import cost_table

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


def _start(prompt: str | None, tokens: str | None) -> str | list[int]:
    if prompt is not None and tokens is None:
        return prompt
    if tokens is None or prompt is not None:
        raise StudioError("generate takes one of --prompt TEXT and --tokens 1,2,3")
    try:
        return [int(token) for token in tokens.split(",")]
    except ValueError:
        raise StudioError(f"--tokens takes integers between commas, not {tokens!r}") from None


def _note_random_weights(session: "Session") -> None:
    if session.model.random_weights:
        note(f"{session.model.name} ran on seeded random weights, not on a checkpoint's.")
