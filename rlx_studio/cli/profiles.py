"""`profile show` and `profile export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rlx_studio.cli.options import Edits, Json
from rlx_studio.cli.output import display, note, print_json, table

Source = Annotated[str, Argument(metavar="SOURCE", help="A preset's name, or a file.")]


def show(source: Source, edits: Edits, as_json: Json = False) -> None:
    """Explain each key of a profile, and list its class switches."""
    from rlx_studio.cli.records import profile_record
    from rlx_studio.profile import load_profile
    from rlx_studio.profile.fields import FIELDS, spell

    profile = edits.applied_to(load_profile(source))
    if as_json:
        print_json(profile_record(profile))
        return
    rows = []
    for field in FIELDS:
        value = profile.get(field.key)
        shown = spell(value) + ("" if value == field.default else "*")
        rows.append((field.key, shown, f"{field.effect}\nUpstream: {field.upstream}"))
    switches = ", ".join(f"{switch} {'on' if on else 'off'}" for switch, on in profile.switches)
    display(
        table(("key", "value", "effect (* marks a value that is not the default)"), rows),
        f"\nClasses: {switches or 'all at their defaults'}",
    )


def export(
    source: Source,
    out: Annotated[
        Path | None, Option("-o", "--out", metavar="OUT.rlx.toml", help="Default: print it.")
    ] = None,
    *,
    edits: Edits,
    as_json: Json = False,
) -> None:
    """Write a profile that upstream RLX loads, and say what carries over."""
    from rlx_studio.cli.records import export_record
    from rlx_studio.profile import carry_over, load_profile

    profile = edits.applied_to(load_profile(source))
    if out:
        profile.save(out)
    if as_json:
        print_json(export_record(profile, out))
    elif out:
        print(f"Wrote {out}.\n{carry_over(profile)}")
    else:
        print(profile.to_toml_str(), end="")
        note(carry_over(profile))
