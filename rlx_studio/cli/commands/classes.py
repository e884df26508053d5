"""`classes`: the registry, and what its classes do on a model."""

from collections import Counter
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from rlx_studio.cli import completion
from rlx_studio.cli.options import JsonOption, Setup
from rlx_studio.cli.output import display, note, print_json, table
from rlx_studio.errors import NoAdapterError, StudioError

if TYPE_CHECKING:
    from rlx_studio.cli.json_output.results import Record
    from rlx_studio.lab.measurement import Change
    from rlx_studio.lab.session import Session

_COLUMNS = ("name", "group", "origin", "support", "upstream", "meaning")
_MODEL_COLUMNS = ("name", "group", "support", "fired", "upstream", "measured gain")
_LEGEND = {
    "upstream": "its constant estimate of the pattern's own speedup, which is not a measurement.",
    "measured gain": "what a whole step saves with the class on, and its 99% interval.",
}


def classes(
    model: Annotated[
        str | None,
        Argument(
            metavar="[MODEL]",
            help="Count sites and measure gains on this.",
            autocompletion=completion.models,
        ),
    ] = None,
    *,
    setup: Setup,
    as_json: JsonOption = False,
) -> None:
    """List the fusion classes that --on and --off take."""
    from rlx_studio.cli.json_output.results import class_records
    from rlx_studio.profile.registry import CLASSES

    records = class_records(CLASSES)
    if model is not None:
        with setup.open(model) as session:
            _add_sites(records, session)
            _add_gains(records, session)
    elif setup != Setup():
        raise StudioError("these options apply to a model: `rlx-studio classes MODEL ...`")
    if as_json:
        print_json(records)
        return
    columns = _COLUMNS if model is None else _MODEL_COLUMNS
    rows = map(_cells, sorted(records, key=lambda record: record["group"]))
    display(table(columns, ([row[column] for column in columns] for row in rows)))
    note("\n".join(f"{column}: {_LEGEND[column]}" for column in columns if column in _LEGEND))


def _add_sites(records: list["Record"], session: "Session") -> None:
    decisions = session.compile().decisions
    sites = Counter(decision.class_id for decision in decisions)
    fired = Counter(decision.class_id for decision in decisions if decision.status == "fired")
    for record in records:
        record |= {"sites": sites[record["id"]], "fired": fired[record["id"]], "gain": None}


def _add_gains(records: list["Record"], session: "Session") -> None:
    """For the classes that fire and that upstream has an estimate for."""
    from rlx_studio.cli.json_output.results import gain_record

    ids = dict.fromkeys(x["id"] for x in records if x["fired"] and x["estimated_speedup"])
    try:
        changes = {class_id: _against_off(session, class_id) for class_id in ids}
    except NoAdapterError as error:
        note(f"No gain was measured: {error}")
        return
    for record in records:
        if change := changes.get(record["id"]):
            record["gain"] = gain_record(change)
    if changes:
        note(f"{session.model.name} · {session.workload} · measured on {session.adapter}")


def _against_off(session: "Session", class_id: str) -> "Change | None":
    from rlx_studio.lab.class_switches import switched

    off = switched(session.profile, class_id, False, None)
    return session.measure(session.compile(off, strict=False), verify=False).change


def _cells(record: "Record") -> dict[str, str]:
    estimate, sites, gain = record["estimated_speedup"], record.get("sites"), record.get("gain")
    return record | {
        "meaning": f"{record['meaning']} {record['substitute']}".rstrip(),
        "upstream": f"{estimate:.1f}× est." if estimate else "",
        "fired": f"{record['fired']}/{sites}" if sites else "no site",
        "measured gain": _gain(**gain) if gain else "",
    }


def _gain(gain_ms: float, low_ms: float, high_ms: float, speedup: float, measurable: bool) -> str:
    from rlx_studio.views.text import figure

    verdict = f"{speedup:.2f}×, {figure(gain_ms, '+')} ms" if measurable else "no measurable change"
    return f"{verdict} ({figure(low_ms, '+')} to {figure(high_ms, '+')} ms)"
