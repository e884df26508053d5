"""Results as JSON. Scripts rely on these fields: add to them, but never rename or remove one."""

import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlx_studio.profile import CompileProfile
from rlx_studio.profile.adapter_sets import ANY_ADAPTER, AdapterSet
from rlx_studio.profile.fields import FIELDS, OWN_FIELDS
from rlx_studio.profile.lint import FindingKind, LintFinding
from rlx_studio.profile.registry import ALIAS_ORIGIN, FusionClass, find_class, fires_on
from rlx_studio.profile.upstream import CarryOver

if TYPE_CHECKING:
    from rlx_studio.compiler.fusion.decision import Decision
    from rlx_studio.ir.backend import Adapter, Source
    from rlx_studio.ir.graph import Graph
    from rlx_studio.ir.program import Program
    from rlx_studio.ir.types import Array
    from rlx_studio.lab.measurement import Accuracy, Change, Measurement
    from rlx_studio.lab.studies.roofline import Analysis, LaunchCost

Record = dict[str, Any]


def class_records(classes: Iterable[FusionClass]) -> list[Record]:
    """One for each name. An alias has the id of the class that it stands for."""
    records = []
    for entry in classes:
        record = {
            "name": entry.name,
            "id": entry.id,
            "origin": entry.origin,
            "support": entry.support,
            "substitute": entry.substitute,
            "group": entry.group,
            "kind": entry.kind,
            "needs": entry.needs,
            "lossy": entry.lossy,
            "default": entry.default,
            "meaning": entry.meaning,
            "estimated_speedup": entry.pattern and entry.pattern.estimated_speedup,
            "fires_on": fires_on(entry.id),
        }
        as_alias = {"origin": ALIAS_ORIGIN, "meaning": f"The same switch as {entry.name}."}
        records += [record, *(record | as_alias | {"name": alias} for alias in entry.aliases)]
    return records


def gain_record(change: "Change") -> Record:
    """From a change whose baseline has the class off."""
    return {
        "gain_ms": -change.delta_ms,
        "low_ms": -change.high_ms,
        "high_ms": -change.low_ms,
        "speedup": change.baseline_ms / (change.baseline_ms + change.delta_ms),
        "measurable": change.measurable,
    }


def lint_record(findings: Sequence[LintFinding]) -> Record:
    kinds = {finding.kind for finding in findings}
    return {
        "ok": kinds <= {FindingKind.NOTE},
        "upstream_accepts": FindingKind.REJECTED not in kinds,
        "studio_opens": FindingKind.REFUSED not in kinds,
        "findings": [finding._asdict() for finding in findings],
    }


def profile_record(profile: CompileProfile) -> Record:
    sets = {kind: _set_record(each) for kind, each in profile.adapter_sets.items()}
    return {
        "mix": [scoped._asdict() for scoped in profile.mix.formats],
        "text_evidence": profile.text_evidence and profile.text_evidence.to_table(),
        "settings": [
            {
                "key": field.key,
                "value": profile.get(field.key),
                "default": field.default,
                "choices": field.choices,
                "limits": field.limits,
                "effect": field.effect,
                "upstream": field.upstream,
            }
            for field in FIELDS + OWN_FIELDS
        ],
        **sets.pop(ANY_ADAPTER),
        "adapters": sets,
        "experiments": list(map(str, profile.experiments)),
    }


def _set_record(adapter_set: AdapterSet) -> Record:
    switches, schedules, evidence = adapter_set
    return {
        "switches": [
            {"class": class_id, "on": on, "phase": phase, "site": site}
            for (class_id, phase, site), on in switches
        ],
        "schedules": {key: dict(schedule) for key, schedule in schedules},
        "evidence": evidence and evidence.to_table(),
    }


def export_record(profile: CompileProfile, carried: CarryOver, out: Path | None) -> Record:
    return {
        "out": out and str(out),
        "toml": profile.to_toml_str(),
        "environment": {variable.name: "1" for variable in carried.variables},
        "studio_only": carried.studio_only,
        "sidecar": carried.sidecar,
    }


def adapter_record(index: int, adapter: "Adapter") -> Record:
    return {
        "backend": adapter.backend,
        "index": index,
        "name": adapter.name,
        "api": adapter.api,
        "software": adapter.target.software,
        "subgroups": adapter.target.subgroups,
        "f16": adapter.target.f16,
        "matrices": adapter.target.matrix is not None,
        "timestamps": adapter.target.timestamps,
        "defect": adapter.defect or None,
    }


def graph_record(graph: "Graph") -> Record:
    return {
        "nodes": [
            {
                "id": node.id,
                "op": node.op.label,
                "inputs": node.inputs,
                "shape": node.type.shape,
                "dtype": node.type.dtype,
                "scope": node.scope,
                "name": node.name,
            }
            for node in graph.nodes
        ],
        "outputs": dict(zip(graph.output_names, graph.outputs, strict=True)),
    }


def fusion_record(decisions: Iterable["Decision"]) -> Record:
    return {
        "decisions": [
            {
                "class": decision.class_id,
                "support": find_class(decision.class_id).support,
                "status": decision.status,
                "scope": decision.scope,
                "reason": decision.reason,
                "site": decision.site,
                "members": decision.members,
            }
            for decision in decisions
        ]
    }


def kernels_record(program: "Program", sources: Sequence["Source"]) -> Record:
    return {
        "launches": [
            {
                "name": launch.name,
                "scope": launch.scope,
                "classes": launch.classes,
                "grid": source.grid,
                "source": source.text,
                "edited": source.edited,
            }
            for launch, source in zip(program.launches, sources, strict=True)
        ],
        "submits": program.submits,
    }


def memory_record(program: "Program") -> Record:
    return {
        "buffers": [
            {
                "name": buffer.name,
                "kind": buffer.kind,
                "shape": buffer.type.shape,
                "dtype": buffer.type.format,
                "bytes": buffer.type.nbytes,
                "slot": buffer.slot,
                "live": buffer.live,
            }
            for buffer in program.buffers
        ],
        "slots": program.slots,
    }


def outputs_record(outputs: Mapping[str, "Array"], out: Path) -> Record:
    return {
        "out": str(out),
        "outputs": [
            {"name": name, "shape": array.shape, "dtype": str(array.dtype)}
            for name, array in outputs.items()
        ],
    }


def bench_record(
    program: "Program", measurement: "Measurement", analysis: "Analysis | None"
) -> Record:
    adapter, accuracy = measurement.adapter, measurement.accuracy
    times = measurement.launch_ms or [None] * len(program.launches)
    costs = [_cost_record(x) for x in analysis.launches] if analysis else [{}] * len(times)
    return {
        "backend": adapter.backend,
        "adapter": str(adapter),
        "software": adapter.target.software,
        "estimated": measurement.estimated,
        "step_ms": measurement.step_ms,
        "gpu_ms": measurement.gpu_ms,
        "host_clock": measurement.host_clock,
        "timer_ms": measurement.timer_ms,
        "unexplained_ms": measurement.unexplained_ms,
        "too_noisy": [*measurement.too_noisy, *(analysis.too_noisy if analysis else ())],
        "accuracy": accuracy and accuracy_record(accuracy) | {"flips": accuracy.flips},
        "ceilings": analysis and analysis.ceilings and analysis.ceilings._asdict(),
        "launches": [
            {"name": launch.name, "scope": launch.scope, "ms": ms} | cost
            for launch, ms, cost in zip(program.launches, times, costs, strict=True)
        ],
    }


def accuracy_record(accuracy: "Accuracy") -> Record:
    return {
        "error": finite(accuracy.error),
        "bound": accuracy.bound,
        "passed": accuracy.passed,
        "correct": accuracy.correct,
        "kernel_error": finite(accuracy.kernel_error),
        "cost": finite(accuracy.cost),
    }


def finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None


def _cost_record(cost: "LaunchCost") -> Record:
    return {
        "bytes": cost.nbytes,
        "operations": cost.operations,
        "gb_per_s": cost.gb_per_s,
        "gflop_per_s": cost.gflop_per_s,
        "bound": cost.bound,
        "floor_ms": cost.floor_ms,
        "under_floor": cost.under_floor,
    }
