"""Writes docs/classes.md from the registry.

    python scripts/class_catalogue.py [--survey]

`--survey` first compiles every bundled model, to see where each class fires. It needs no adapter.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import tomlkit

from rlx_studio.compiler.fusion.decision import Status
from rlx_studio.compiler.pipeline import compile_graph
from rlx_studio.ir.graph import Graph
from rlx_studio.ir.sampling import Sample, with_sampler
from rlx_studio.ir.target import Target
from rlx_studio.lab.catalog import find_model, samples
from rlx_studio.models.model import Model
from rlx_studio.profile.compile_profile import CompileProfile
from rlx_studio.profile.registry import CLASSES, SURVEY, FusionClass, find_class, fires_on

PAGE = Path(__file__).parent.parent / "docs" / "classes.md"

INTRODUCTION = """\
# Fusion classes

<!-- Written by scripts/class_catalogue.py from rlx_studio/profile/classes.toml. -->

Each class is a switch: `--on AddNorm`, `--off add_norm`, or space in the TUI.
`rlx-studio exemplar:AddNorm` opens a minimal graph on which it fires. [Fusion](fusion.md) says how
switches combine, and where a class fires.

A class that changes values, or that usually costs time, is off by default. A *substitute* does
the nearest real thing where WebGPU cannot do what the name says. Names are those of LOGOS's
`ClassId` and axonml's `FusionPattern`, but for those marked *Studio's own*.

*Fires on* comes from compiling each model of `rlx-studio samples`, but the flow scripts, with
the class switched on and with any [setting](fusion.md#settings-that-some-classes-rest-on) it needs.
A decoder is compiled for prefill, for decode after 700 tokens, and for decode of a batch of two.
The target has WebGPU's default workgroup memory; a class that is declined for lack of it may fire
on a GPU with more. `rlx-studio classes --json` gives the same lists as `fires_on`.
"""

MODELS = [sample.name for sample in samples() if not sample.name.startswith("flow_")]
TARGET = Target(binding_bytes=1 << 32)
RIVALS = ("qk_norm_rope", "row_write", "moe_down_combine", "gemm_scale")
"""Classes that take all the sites of another, which then fires only when they are off."""


def steps(model: Model) -> Iterator[tuple[Graph, CompileProfile, str]]:
    workloads = [model.workload(None)]
    if model.generates:
        long, pair = model.workload("decode", past=700), model.workload("decode", batch=2)
        workloads = [model.workload("prefill"), long, pair]
    for workload in workloads:
        hir, own, phase = model.graph(workload), model.profile(workload), workload.phase
        without_rivals = own
        for rival in RIVALS:
            without_rivals = without_rivals.with_class(rival, False)
        int8 = own.with_setting("storage.activations", "int8")
        for profile in (own, without_rivals, int8.with_setting("storage.weights", "q8_0")):
            yield hir, profile, phase
        if model.generates:
            yield with_sampler(hir, workload.seq, Sample(0.8, 20, 0.9, 1), True), own, phase


def classes_that_fire(name: str) -> set[str]:
    fired = set[str]()

    def switched_off(hir: Graph, profile: CompileProfile, phase: str) -> set[str]:
        decisions = compile_graph(hir, profile, phase, TARGET).folded.decisions
        fired.update(x.class_id for x in decisions if x.status is Status.FIRED)
        return {x.class_id for x in decisions if x.status in (Status.OFF, Status.BLOCKED)}

    for hir, profile, phase in steps(find_model(name, random_weights=False)):
        for class_id in sorted(switched_off(hir, profile, phase)):
            if class_id not in fired:
                switched_off(hir, profile.with_class_and_needs(class_id), phase)
    return fired


def survey() -> str:
    fired = {name: classes_that_fire(name) for name in MODELS}
    models = {x.id: [name for name in fired if x.id in fired[name]] for x in CLASSES}
    return f"# Written by scripts/class_catalogue.py --survey.\n\n{tomlkit.dumps(models)}"


def row(entry: FusionClass) -> str:
    notes = [entry.meaning]
    if entry.substitute:
        notes.append(f"*Substitute:* {entry.substitute}")
    if entry.lossy:
        notes.append("*Lossy.*")
    if entry.origin == "studio":
        notes.append("*Studio's own.*")
    names = ", ".join(f"`{name}`" for name in (entry.name, *entry.aliases))
    needs = ", ".join(find_class(needed).name for needed in entry.needs)
    cells = names, "on" if entry.default else "off", " ".join(notes), needs, where(entry)
    return f"| {' | '.join(cells)} |"


def where(entry: FusionClass) -> str:
    models = fires_on(entry.id)
    others = [name for name in MODELS if name not in models]
    if not models:
        return "**none**"
    if len(others) < len(models):
        return f"all but {', '.join(others)}" if others else "all"
    return ", ".join(models)


def catalogue() -> str:
    idle = ", ".join(f"`{entry.name}`" for entry in CLASSES if not fires_on(entry.id))
    lines = [INTRODUCTION, f"These classes fire on no bundled model: {idle}.\n"]
    for group in dict.fromkeys(entry.group for entry in CLASSES):
        lines += [f"## {group}\n", "| Class | Default | Meaning | Needs | Fires on |"]
        lines += ["|---|---|---|---|---|", *(row(x) for x in CLASSES if x.group == group), ""]
    return "\n".join(lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--survey", action="store_true")
    if parser.parse_args().survey:
        SURVEY.write_text(survey(), encoding="utf-8")
    PAGE.write_text(catalogue(), encoding="utf-8")
