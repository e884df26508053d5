"""Bundling: compiling a model's steps for a target, and writing them as a folder."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Event

import numpy as np
from safetensors.numpy import save

from rlx_studio.bundle.folder import MANIFEST, PROFILE, SAMPLE, drafting, require_replaceable
from rlx_studio.bundle.manifest import (
    FORMAT,
    FORMAT_KEY,
    MATRICES,
    Manifest,
    Record,
    format_manifest,
)
from rlx_studio.bundle.shards import SHARD_BYTES, write_shards
from rlx_studio.compiler.pipeline import assert_clean
from rlx_studio.errors import StudioError
from rlx_studio.ir.leaves import Input
from rlx_studio.ir.rendered import RenderedProgram
from rlx_studio.ir.types import Array
from rlx_studio.lab.context import Context
from rlx_studio.lab.numerics.sample import bound_of, expected_outputs
from rlx_studio.lab.studies.study import Progress, Steps
from rlx_studio.lab.workload_request import Step
from rlx_studio.models.model import DEFAULT_TOKENS, Model, Workload
from rlx_studio.models.readers import empty_outputs, integers
from rlx_studio.profile.adapter_sets import ANY_ADAPTER
from rlx_studio.profile.compile_profile import CompileProfile
from rlx_studio.runtime.jobs import require_same_caches

CONTEXT, CHUNK = 1024, 32
"""Unless others are asked for. What is left of a prompt after its chunks takes a step a token."""

_SAMPLE_SHARE = 0.5
"""Of the progress."""

ContextFor = Callable[[Workload, Mapping[str, Array] | None], Context]


@dataclass(frozen=True)
class Bundle:
    folder: Path
    target: str
    nbytes: int
    """Of its weights."""
    launches: dict[str, int]
    """For each program."""
    features: tuple[str, ...]
    """Those of WebGPU that a device must have."""
    context: int | None
    """The most tokens that it takes, if it is a decoder."""
    warnings: tuple[str, ...]
    """How it differs from what Studio runs."""


@dataclass(frozen=True)
class Plan:
    programs: dict[str, Context]
    sample: Context
    decoder: Record | None = None


def plan(step: Step, context_for: ContextFor, context: int | None, chunk: int | None) -> Plan:
    """A decoder's sample is one token more than a chunk, so that it goes through both programs."""
    model, workload, inputs = step
    if not model.generates:
        if context:
            raise StudioError(
                f"{model.name} is no decoder with a recipe, so it has no context to set"
            )
        main = context_for(model.guarded(workload), inputs)
        return Plan({"main": main}, main)
    if inputs is not None or workload.batch > 1:
        raise StudioError("a decoder's bundle continues any one prompt: give no inputs or batch")
    context = _usual_context(model) if context is None else context
    if context < 2:
        raise StudioError(f"the context must be at least 2 tokens, not {context}")
    if model.short_context and context > model.short_context:
        raise StudioError(
            f"the context must be at most {model.short_context}: past that, {model.name} changes"
            " its RoPE for a whole prompt, and a bundle reads a prompt in chunks"
        )
    chunk = min(chunk or CHUNK, context - 1)
    capacity = model.workload("decode", past=context - 1).capacity
    decode, prefill, sample = (
        context_for(replace(x, capacity=capacity), None)
        for x in (
            model.workload("decode", past=min(DEFAULT_TOKENS, context - 1)),
            model.workload("prefill", seq=chunk),
            model.workload("prefill", seq=chunk + 1),
        )
    )
    decoder = {"context": context, "chunk": chunk, "stop_tokens": sorted(model.stop_tokens)}
    return Plan({"prefill": prefill, "decode": decode}, sample, decoder)


def write(plan: Plan, profile: CompileProfile, folder: Path, stop: Event) -> Steps[Bundle]:
    require_replaceable(folder)
    yield Progress(0, "compiling")
    model, target = plan.sample.model, plan.sample.elsewhere
    assert target
    programs = {name: _program(context, profile) for name, context in plan.programs.items()}
    require_same_caches(*programs.values())
    manifest = Manifest()
    records = {
        name: _facts(context, profile)
        | manifest.add(name, programs[name], model.id_ranges(context.workload))
        for name, context in plan.programs.items()
    }

    def progress(fraction: float, message: str) -> Progress[Bundle]:
        if stop.is_set():
            raise StudioError(f"stopped, so {folder} is as it was")
        return Progress(fraction, message)

    with drafting(folder) as draft:
        expected = yield from expected_outputs(
            plan.sample, profile, lambda x: progress(x * _SAMPLE_SHARE, "computing the sample")
        )
        sample = _write_sample(draft, plan.sample, expected, next(iter(records.values())))

        shards, nbytes = [], sum(layout.nbytes for layout in manifest.weights)
        for shard in write_shards(draft, manifest.weights):
            shards.append(shard)
            done = min(1, len(shards) * SHARD_BYTES / nbytes)
            yield progress(_SAMPLE_SHARE + done * (1 - _SAMPLE_SHARE), "writing the weights")
        toml = profile.with_own_set(ANY_ADAPTER).to_toml_str()
        whole = {
            FORMAT_KEY: FORMAT,
            "model": model.name,
            "random_weights": model.random_weights,
            "compiled_for": target.to_record(),
            "profile": toml,
            **({"decoder": plan.decoder} if plan.decoder else {}),
            "sample": sample | {"bound": bound_of(programs.values())},
            "shards": shards,
            **manifest.shared(),
            "programs": records,
        }
        texts = manifest.files | {PROFILE: toml, MANIFEST: format_manifest(whole)}
        for name, text in texts.items():
            (draft / name).write_bytes(text.encode())
    launches = {name: len(program.launches) for name, program in programs.items()}
    features = tuple(manifest.shared()["requires"]["features"])
    context = plan.decoder["context"] if plan.decoder else None
    differences = tuple(_differences(profile, list(programs.values()), features))
    return Bundle(folder, target.name, nbytes, launches, features, context, differences)


def _usual_context(model: Model) -> int:
    """Some models have fewer positions, or a cache of a fixed size."""
    most = min(CONTEXT, model.short_context or CONTEXT)
    with suppress(StudioError):
        return min(most, model.workload("decode", past=most - 1).capacity)
    return model.workload("decode").capacity


def _program(context: Context, profile: CompileProfile) -> RenderedProgram:
    compilation = context.compile(profile)
    assert_clean(compilation)
    context.model.check_weights(compilation.hir)
    return context.render(compilation)


def _write_sample(
    draft: Path, sample: Context, expected: Mapping[str, Array], program: Record
) -> Record:
    """It also shows which of the program's outputs are guards, and which inputs are fixed."""
    results, read = integers.checked(expected), program["inputs"]
    for name in expected.keys() - results.keys():
        program["outputs"][name]["guard"] = True
    for name in empty_outputs.markers(results):
        del results[name], program["outputs"][name]
    program["fixed_inputs"] = _fixed_inputs(sample, read)
    tensors = {f"input/{x}": sample.inputs[x].astype(read[x]["dtype"]) for x in read}
    for name, array in results.items():
        if np.isnan(array.max()):  # No device could match it.
            raise StudioError(f"the sample's output {name!r} holds NaN; give another with --inputs")
        tensors[f"output/{name}"] = array
    return {"file": SAMPLE, "bytes": (draft / SAMPLE).write_bytes(save(tensors))}


def _fixed_inputs(sample: Context, read: Collection[str]) -> Record:
    """The inputs that no kernel reads: with their values if those shaped the graph, or None."""
    unread = {node.op.name for node in sample.hir.nodes if isinstance(node.op, Input)}
    return {
        name: None if name in unread else np.ravel(array).astype(float).tolist()
        for name, array in sample.inputs.items()
        if name not in read
    }


def _facts(context: Context, profile: CompileProfile) -> Record:
    """What lets Studio find this program again, when it is given the times of it."""
    step = {x: getattr(context.workload, x) for x in ("phase", "batch", "seq", "past", "capacity")}
    return {"step": step, "fingerprint": context.fingerprint(context.compile(profile))}


def _differences(
    profile: CompileProfile, programs: list[RenderedProgram], features: Collection[str]
) -> Iterator[str]:
    texts = {source.text for program in programs for source in program.sources}
    for edit in (x for x in profile.kernel_edits if x.text not in texts):
        yield (
            f"{edit} is left out, since this target and these shapes do not have its kernel"
            " (the target `here` has the kernels of this machine's adapter)"
        )
    if any(x.state and x.state.on_host for program in programs for x in program.buffers):
        yield "a bundle keeps its caches on the device, despite HostResidentKv"
    if MATRICES in features:
        yield "run.py cannot use this target's matrices, and Chromium has them only behind a flag"
