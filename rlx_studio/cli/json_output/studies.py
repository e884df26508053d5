"""JSON records of studies. As in `results`, fields may be added but never changed."""

from typing import TYPE_CHECKING

from rlx_studio.cli.json_output.results import Record, accuracy_record, finite, gain_record
from rlx_studio.profile.registry import find_class

if TYPE_CHECKING:
    from rlx_studio.lab.studies.ablation import Ablation, ClassGain, Sweep
    from rlx_studio.lab.studies.checking import Check
    from rlx_studio.lab.studies.comparison import Difference, Side
    from rlx_studio.lab.studies.verification import Verification
    from rlx_studio.lab.tuning.tuner import Tuning

_NO_GAIN = {"gain_ms": 0.0, "low_ms": 0.0, "high_ms": 0.0, "speedup": 1.0, "measurable": False}


def ablation_record(ablation: "Ablation") -> Record:
    return {
        "adapter": str(ablation.adapter),
        "complete": ablation.complete,
        "classes": [_class_record(row) for row in ablation.classes],
    }


def sweep_record(sweep: "Sweep") -> Record:
    points = {value: ablation_record(ablation) for value, ablation in sweep.points.items()}
    return {
        "adapter": next((point["adapter"] for point in points.values()), None),
        "complete": all(point["complete"] for point in points.values()),
        "axis": sweep.axis,
        "classes": [{sweep.axis: x} | row for x, y in points.items() for row in y["classes"]],
    }


def _class_record(row: "ClassGain") -> Record:
    untimed = dict.fromkeys(_NO_GAIN) if row.failure else _NO_GAIN
    return {
        "class": row.class_id,
        "support": find_class(row.class_id).support,
        "on": row.on,
        "sites": row.sites,
        "fired": row.fired,
        "launches_saved": row.launches_saved,
        "bytes_saved": row.bytes_saved,
        **(gain_record(row.change) if row.change else untimed),
        "identical": not (row.change or row.failure),
        "error": finite(row.error),
        "error_off": finite(row.error_off),
        "failure": row.failure or None,
    }


def verification_record(result: "Verification") -> Record:
    return {
        "adapter": str(result.adapter),
        **accuracy_record(result.accuracy),
        "outputs": [{"name": x, "error": finite(y)} for x, y in result.outputs.items()],
        "layers": [{"name": x, "error": finite(y)} for x, y in result.layers.items()],
        "flips": [flip._asdict() | {"margin": finite(flip.margin)} for flip in result.flips],
        "cause": result.cause and result.cause._asdict(),
    }


def tuning_record(tuning: "Tuning") -> Record:
    evidence, on_text = tuning.profile.evidence, tuning.profile.text_evidence
    return {
        "improved": tuning.improved,
        "moves": tuning.moves,
        "tried": tuning.tried,
        "exhausted": tuning.exhausted,
        "seconds": tuning.seconds,
        "evidence": evidence and evidence.to_table(),
        "text_evidence": on_text and on_text.to_table(),
    }


def check_record(check: "Check") -> Record:
    return {"passed": check.passed, "claims": [claim._asdict() for claim in check.claims]}


def difference_record(difference: "Difference") -> Record:
    return {
        "adapter": difference.adapter and str(difference.adapter),
        "a": _side_record(difference.a),
        "b": _side_record(difference.b),
        "identical": difference.identical,
        "gain": difference.change and gain_record(difference.change),
        "settings": [{"key": key, "a": a, "b": b} for key, (a, b) in difference.settings.items()],
        "decisions": [
            {"class": x.class_id, "site": x.site, "a": x.a, "b": x.b} for x in difference.decisions
        ],
        "kernels": [{"name": name, "a": a, "b": b} for name, (a, b) in difference.kernels.items()],
        "kernel_times": [
            {"name": name, "a": a and a._asdict(), "b": b and b._asdict()}
            for name, (a, b) in difference.kernel_times.items()
        ],
    }


def _side_record(side: "Side") -> Record:
    return side._asdict() | {"accuracy": side.accuracy and accuracy_record(side.accuracy)}
