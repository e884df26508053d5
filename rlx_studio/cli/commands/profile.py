"""`profile show`, `profile lint` and `profile export`: explain, check and write a profile."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from rlx_studio.cli import completion
from rlx_studio.cli.options import JsonOption, ProfileEdits
from rlx_studio.cli.output import display, note, print_json, print_text, table
from rlx_studio.errors import CheckError, StudioError

if TYPE_CHECKING:
    from rlx_studio.profile import CompileProfile
    from rlx_studio.profile.upstream import CarryOver

ProfileArgument = Annotated[
    str,
    Argument(
        metavar="SOURCE", help="A preset's name, or a file.", autocompletion=completion.profiles
    ),
]

_FINDINGS = {
    "rejected": "upstream rejects",
    "ignored": "upstream ignores",
    "refused": "Studio refuses",
    "note": "note",
}


def show(source: ProfileArgument, edits: ProfileEdits, as_json: JsonOption = False) -> None:
    """Explain each key of a profile, and list its switches, schedules and evidence."""
    from rlx_studio.cli.json_output.results import profile_record
    from rlx_studio.profile import load_profile
    from rlx_studio.profile.fields import FIELDS, OWN_FIELDS, spell

    profile = edits.applied_to(load_profile(source))
    if as_json:
        print_json(profile_record(profile))
        return
    rows = []
    for field in FIELDS + OWN_FIELDS:
        value = profile.get(field.key)
        shown = spell(value) + ("" if value == field.default else "*")
        rows.append((field.key, shown, f"{field.effect}\nUpstream: {field.upstream}"))
    display(table(("key", "value", "effect (* marks a value that is not the default)"), rows))
    for kind, (switches, schedules, evidence) in profile.adapter_sets.items():
        listed = ", ".join(f"{switch} {'on' if on else 'off'}" for switch, on in switches)
        display(f"\nClasses{kind and f' on {kind}'}: {listed or 'all at their defaults'}")
        for key, schedule in schedules:
            display(f"Schedule of {key}: {', '.join(f'{name} {x}' for name, x in schedule)}")
        if evidence:
            from rlx_studio.views.studies.reports import evidence_table

            display("", evidence_table(evidence))
    if profile.experiments:
        display(f"\nExperiments: {', '.join(map(str, profile.experiments))}")
    if profile.mix.formats:
        display("", table(("weights", "format"), profile.mix.formats))
    if profile.text_evidence:
        from rlx_studio.views.studies.quality import text_evidence_report

        display("", text_evidence_report(profile.text_evidence))


def lint(source: ProfileArgument, as_json: JsonOption = False) -> None:
    """Say what upstream RLX would reject in a profile, and what it would silently ignore."""
    from rlx_studio.cli.json_output.results import lint_record
    from rlx_studio.profile.compile_profile import profile_text
    from rlx_studio.profile.lint import lint as findings_in

    findings = findings_in(profile_text(source))
    record = lint_record(findings)
    if as_json:
        print_json(record)
    else:
        for kind, key, message in findings:
            print_text(": ".join(part for part in (source, _FINDINGS[kind], key, message) if part))
        if record["ok"]:
            print(f"{source}: upstream RLX reads all of its settings.")
    if not record["ok"]:
        verdict = _verdict(record["upstream_accepts"], record["studio_opens"])
        raise CheckError(f"{source}: {verdict}")


def _verdict(upstream_accepts: bool, studio_opens: bool) -> str:
    if upstream_accepts:
        ignoring = "upstream RLX would silently ignore part of it"
        return ignoring if studio_opens else "Studio cannot open it"
    studio = "`profile export` mends it" if studio_opens else "Studio cannot open it either"
    return f"upstream RLX would drop the whole file, and use its preset without a word; {studio}"


def export(
    source: ProfileArgument,
    out: Annotated[
        Path | None, Option("-o", "--out", metavar="OUT.rlx.toml", help="Default: print it.")
    ] = None,
    engine: Annotated[
        Literal["rlx", "llama.cpp"],
        Option("--for", help="llama.cpp: print the llama-quantize options for its weight formats."),
    ] = "rlx",
    model: Annotated[
        str | None,
        Option(
            "--model",
            metavar="MODEL",
            help="Name its sidecar, and list only the switches that bear on it.",
            autocompletion=completion.models,
        ),
    ] = None,
    *,
    edits: ProfileEdits,
    as_json: JsonOption = False,
) -> None:
    """Write a profile that upstream RLX loads, and say what carries over."""
    from rlx_studio.cli.json_output.results import export_record
    from rlx_studio.profile import carry_over, load_profile

    profile = edits.applied_to(load_profile(source))
    if engine == "llama.cpp":
        if out:
            raise StudioError(
                "--for llama.cpp prints options and writes no file, so it takes no -o"
            )
        _print_quantize_options(profile, as_json)
        return
    carried = _carried_to(model, profile) if model else carry_over(profile)
    if out:
        profile.save(out)
    if as_json:
        print_json(export_record(profile, carried, out))
    elif out:
        print_text(f"Wrote {out}.\n{carried}")
    else:
        print_text(profile.to_toml_str(), end="")
        note(carried)


def _carried_to(model: str, profile: "CompileProfile") -> "CarryOver":
    from rlx_studio.lab.session import Session

    with Session(model, profile="default", backend="numpy", isolate=False) as session:
        return session.carry_over(profile)


def _print_quantize_options(profile: "CompileProfile", as_json: bool) -> None:
    from rlx_studio.lab.quality.llama_cpp import BASE_TYPE, quantize_options

    found = quantize_options(profile)
    if as_json:
        print_json(found._asdict() | {"type": BASE_TYPE})
        return
    print_text(shlex.join(found.options))
    note(f"Run: llama-quantize OPTIONS IN.gguf OUT.gguf {BASE_TYPE}", "What it cannot reproduce:")
    note(*(f"  {gap}" for gap in found.not_reproduced))
