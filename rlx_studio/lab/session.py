"""Session: the owner of a model, its workload, its profile and a device. Front ends drive it."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Self

import numpy as np

from rlx_studio.compiler.compilation import Compilation
from rlx_studio.compiler.pipeline import assert_clean
from rlx_studio.errors import StudioError
from rlx_studio.ir.backend import Adapter, Source, find_backend
from rlx_studio.ir.graph import Graph
from rlx_studio.ir.types import Array
from rlx_studio.lab import bundling, kernel_files
from rlx_studio.lab.catalog import ModelSource, find_model, starting_profile
from rlx_studio.lab.connecting import connect
from rlx_studio.lab.connection import Connection
from rlx_studio.lab.context import Context
from rlx_studio.lab.generation import Generation, generate
from rlx_studio.lab.measured import Measured
from rlx_studio.lab.measurement import Measurement
from rlx_studio.lab.networks import stage_network
from rlx_studio.lab.profile_fit import Fit, with_its_set
from rlx_studio.lab.profile_history import Configuration, ProfileHistory
from rlx_studio.lab.quality import scorer
from rlx_studio.lab.quality.checking import check_on_text
from rlx_studio.lab.quality.divergence import Quality
from rlx_studio.lab.quality.outputs import OutputQuality, compare_outputs
from rlx_studio.lab.quality.search import tune_on_text
from rlx_studio.lab.quality.sensitivity import rank_weights
from rlx_studio.lab.quality.text import Text, TextSource
from rlx_studio.lab.studies import ablation, checking, comparison, roofline, verification
from rlx_studio.lab.studies.study import Steps, Study
from rlx_studio.lab.tuning import tuner
from rlx_studio.lab.tuning.upstream import upstream_model, upstream_moves
from rlx_studio.lab.workload_request import Step, WorkloadRequest
from rlx_studio.models.model import Model, Workload
from rlx_studio.profile.compile_profile import CompileProfile
from rlx_studio.profile.fields import OWN_FIELDS
from rlx_studio.profile.kernel_edit import KernelEdit
from rlx_studio.profile.targets import HERE, NamedTarget, find_target
from rlx_studio.profile.upstream import CarryOver, carry_over, upstream_rules
from rlx_studio.runtime import jobs

if TYPE_CHECKING:
    import networkx as nx


class Session:
    """`model` is anything that the command line takes as MODEL, a `ModelFlow`, or a PyTorch
    module with its `example_inputs`.

    The device lives in a worker process, which starts while the model loads, unless `isolate` is
    false. The methods that return a `Study` do nothing until it is iterated or asked its result.
    With a `target`, a name or a file, it compiles for that device, and runs nothing.
    `ray` is the address of a cluster to run on, or a session on one whose adapter to share.
    """

    model: Model
    ray: str | None
    workload: Workload
    request: WorkloadRequest
    _step: Step
    history: ProfileHistory
    _measured: Measured | None = None
    _graph: Callable[[Workload], Graph]

    def __init__(
        self,
        model: ModelSource = None,
        *,
        profile: CompileProfile | str | Path | None = None,
        phase: str | None = None,
        batch: int = 1,
        seq: int | None = None,
        past: int | None = None,
        backend: str = "wgpu",
        adapter: str | None = None,
        isolate: bool = True,
        random_weights: bool = False,
        niceness: int = 0,
        ignore_keys: Sequence[str] = (),
        target: NamedTarget | str | Path | None = None,
        example_inputs: object = None,
        dims: Mapping[str, int] | None = None,
        shapes: Mapping[str, Sequence[int]] | None = None,
        inputs: Mapping[str, Array] | None = None,
        ray: "str | Session | None" = None,
    ) -> None:
        self.source, self.ignore_keys = model, ignore_keys
        self.target = None if target is None else find_target(target)
        self._open_model = partial(find_model, model, random_weights, ignore_keys, example_inputs)
        request = self._first_request = WorkloadRequest(
            phase, batch, seq, past, dims, shapes, inputs
        )
        if ray is None or isinstance(ray, str):
            self.ray, shared = ray, None
        else:
            self.ray, shared = ray.ray, ray._connection
        self._connect = partial(connect, isolate=isolate, niceness=niceness, ray=self.ray)
        self._connection: Connection = self._connect(backend, adapter, beside=shared)
        self._context = lru_cache(2)(self._new_context)
        with ExitStack() as unless_opened:
            unless_opened.callback(self.close)
            self._adopt(request.of(self._open_model()), request)
            start, self.profile_name = starting_profile(profile, model, self.model, self.workload)
            self.profile = start
            unless_opened.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    @property
    def profile(self) -> CompileProfile:
        """The current one of `history`. Assigning a profile starts a new history from it."""
        return self.history.profile

    @profile.setter
    def profile(self, profile: CompileProfile) -> None:
        profile = with_its_set(profile, self._connection, self.target)
        self.history = ProfileHistory(Configuration.named(self.profile_name, profile))

    def fitted(self, profile: CompileProfile) -> CompileProfile:
        """The profile with this adapter's set in force, unless a set has been chosen already."""
        return (
            with_its_set(profile, self._connection, self.target)
            if profile.adapter_kind is None
            else profile
        )

    @property
    def hir(self) -> Graph:
        return self._graph(self.workload)

    @property
    def adapter(self) -> Adapter:
        """Raises `NoAdapterError` if the backend has nothing to run on."""
        return self._connection.adapter

    def use_backend(self, backend: str, adapter: str | None = None) -> None:
        find_backend(backend)
        self.close()
        self._connection = self._connect(backend, adapter)
        self._context.cache_clear()
        self._change_set()

    def use_workload(
        self,
        phase: str | None = None,
        batch: int = 1,
        seq: int | None = None,
        past: int | None = None,
        dims: Mapping[str, int] | None = None,
        shapes: Mapping[str, Sequence[int]] | None = None,
        inputs: Mapping[str, Array] | None = None,
    ) -> None:
        """Change the step. If the model cannot take it, nothing changes."""
        request = WorkloadRequest(phase, batch, seq, past, dims, shapes, inputs)
        step = request.of(self.model)
        self._graph(step.workload)
        if step.inputs or self._step.inputs or step.model is not self.model:
            self._context.cache_clear()
        self.model, self.workload, self.request, self._step = *step[:2], request, step

    def use_measured(self, path: str | Path) -> None:
        """Take the target, profile, step and times from a file that a bundle's page saved.

        Of a decoder's two steps, it takes the one in the session's phase.
        """
        measured = Measured.read(Path(path))
        for step in sorted(measured.steps, key=lambda x: x.workload.phase != self.workload.phase):
            for workload in step.workloads(self.model):
                context = self._new_context(workload).for_target(measured.target)
                if context.fingerprint(context.compile(measured.profile)) == step.fingerprint:
                    self.target, self.workload, self._measured = measured.target, workload, measured
                    self.profile_name = name = measured.path.name
                    self.history = ProfileHistory(Configuration.named(name, measured.profile))
                    self._context.cache_clear()
                    return
        raise StudioError(
            f"{path} holds the times of other kernels than {self.model.name} compiles to;"
            " name the model that was bundled, or bundle it again with this release"
        )

    def continue_from(self, other: "Session") -> None:
        """Take over the workload and the history of a session of the same model."""
        self.workload, self.request, self.history = other.workload, other.request, other.history
        self.model, self._step = self.request.of(self.model).model, other._step
        self.history.forget_times()
        self._change_set()

    def reload(self) -> None:
        """Open the model again, as after its script was edited. If that fails, nothing changes.

        If it no longer takes the step from `use_workload`, it gets the one that it was opened with.
        """
        model, request = self._open_model(), self._first_request
        with suppress(StudioError):
            self.request.of(model)
            request = self.request
        step = request.of(model)
        model.graph(step.workload)
        self._adopt(step, request)

    def compile(self, profile: CompileProfile | None = None, *, strict: bool = True) -> Compilation:
        """Needs no weights. With no adapter, it compiles for what WebGPU guarantees everywhere.

        If `strict`, a site that `fusion.assert_clean` forbids raises `CheckError`.
        """
        self.misfits(profile := self.fitted(profile or self.profile))
        compilation = self._context(self.workload).compile(profile)
        if strict:
            assert_clean(compilation)
        return compilation

    def misfits(self, profile: CompileProfile | None = None) -> list[str]:
        """Site switches that name no site of this model, evidence of another model or card, and
        an arithmetic that the adapter has no tensor cores for.

        Whatever compiles, runs or studies a profile asks this too. Each is warned of once.
        """
        return self._fit.misfits(
            self.fitted(profile or self.profile), self.workload, self._connection, self.target
        )

    def sources(self, compilation: Compilation) -> tuple[Source, ...]:
        """The code of each launch, as the backend runs it."""
        return self._context(self.workload).render(compilation).sources

    def edited_launches(self, compilation: Compilation) -> frozenset[int]:
        """The indices of the launches that run an edited shader."""
        sources = self.sources(compilation) if compilation.profile.kernel_edits else ()
        return frozenset(index for index, source in enumerate(sources) if source.edited)

    def write_kernels(self, folder: str | Path) -> dict[Path, bool]:
        """Write each distinct kernel as a file to edit. Gives False for a file that was left as it
        is, since it holds an edit."""
        generated = self._context(self.workload).render_unedited(self.compile(strict=False))
        return kernel_files.write_kernels(generated, self.profile.kernel_edits, Path(folder))

    def kernel_file(self, compilation: Compilation, launch: int) -> KernelEdit:
        """The file of one launch's kernel. `CompileProfile.with_kernel` takes its `text` back."""
        generated = self._context(self.workload).render_unedited(compilation)
        edits = compilation.profile.kernel_edits
        return kernel_files.editable(generated, generated.launches[launch], edits)

    def build_kernels(self, compilation: Compilation) -> None:
        """Compile each edited kernel on the device. An error in one raises `StudioError`."""
        context = self._context(self.workload)
        self.model.check_weights(compilation.hir)
        context.edit_guard.build(context.render(compilation))

    def to_networkx(self, stage: str = "fusion") -> "nx.DiGraph[int]":
        """The nodes of `hir` or `mir` by id, or the launches of `fusion` by index."""
        return stage_network(self.compile(strict=False), stage)

    def run(self, inputs: Mapping[str, Array] | None = None) -> dict[str, Array]:
        """One uncached pass. Shapes follow the inputs; with none, they are seeded and random."""
        if inputs is None:
            inputs = self.request.inputs if self.model.generates else self._step.inputs
            inputs = inputs or self.model.example_inputs(self._uncached_workload())
        workload, arrays = self.model.bind(inputs)
        with self._own_steps(self.profile) as context_for:
            context = context_for(workload)
            program = context.runnable(context.hir, self.profile)
        outputs = context.call(jobs.run, program, arrays)
        for name in (name for name, values in outputs.items() if np.isnan(values).any()):
            warnings.warn(f"the output {name!r} holds NaN", stacklevel=2)
        return self.model.present(outputs)

    def generate(
        self, prompt: str | Sequence[int], max_new: int = 32, *, chat: bool = False
    ) -> Generation:
        """Decode as the profile's `sampling` says, which by default is greedily.

        Text stops at the model's end token; token ids get all of `max_new`. With `chat`, the text
        is one user turn, put through the model's chat template.
        """
        if not (self.model.generates or self.model.host_cache(1)):
            raise StudioError(f"{self.model.name} is not a decoder, so it cannot generate")
        if self.workload.batch > 1:
            raise StudioError("generating continues one prompt, so its batch must be 1")
        with self._own_steps(self.profile) as context_for:
            return generate(self.model, context_for, self.profile, prompt, max_new, chat)

    def measure(
        self, baseline: CompileProfile | Compilation | None = None, *, verify: bool = True
    ) -> Measurement:
        """Time the session's profile, and its change from `baseline` if there is one."""
        if isinstance(baseline, CompileProfile):
            baseline = self.compile(baseline)
        for result in self.measurements(self.compile(), baseline, verify=verify):
            final = result.estimated or result.accuracy or self._measured
            if final or not (verify or result.provisional):
                return result
        if self._measured:
            raise StudioError(f"{self._measured.path} holds no times for this profile and step")
        raise StudioError("the measurement gave way to a newer request")

    def measurements(
        self, compilation: Compilation, baseline: Compilation | None = None, *, verify: bool = True
    ) -> Iterator[Measurement]:
        """A provisional figure, the settled one with its change, then that with its accuracy.

        It ends early when a newer request is made of the device, from any thread.
        """
        context = self._context(self.workload)
        if self._measured:
            return filter(None, [self._measured.of(context.fingerprint(compilation))])
        return context.measurements(compilation, baseline, verify)

    @property
    def has_times(self) -> bool:
        """False under a target, unless that device's own times were read by `use_measured`."""
        return self.target is None or self._measured is not None

    def interrupt(self) -> None:
        """End a running `measurements` early, from any thread, to leave the machine to others."""
        self._connection.host.interrupt()

    def ablate(self, classes: Sequence[str] = ()) -> Study[ablation.Ablation]:
        """What each class with a site saves, gains and costs in error; or only these classes."""
        self.misfits()
        return Study(partial(ablation.ablate, self._context(self.workload), self.profile, classes))

    def sweep(
        self, axis: str, values: Sequence[int], classes: Sequence[str] = ()
    ) -> Study[ablation.Sweep]:
        """`ablate` at each of several values of `seq`, `batch` or `past`."""
        workloads = ablation.along(self.model, self.workload, axis, values)
        contexts = {value: self._context(workload) for value, workload in workloads.items()}
        self.misfits()
        return Study(partial(ablation.sweep, axis, contexts, self.profile, classes))

    def verify(
        self, inputs: Mapping[str, Array] | None = None, *, max_error: float | None = None
    ) -> Study[verification.Verification]:
        """Whether the kernels are correct, what the profile costs, and the cause of a failure.

        `max_error` bounds the cost. With `inputs`, a decoder's step is their prefill.
        """
        if inputs is None:
            context = self._context(self.workload)
        else:
            context = self._new_context(*self.model.bind_cached(inputs))
        self._fit.misfits(self.profile, context.workload, self._connection, self.target)
        return Study(partial(verification.verify, context, self.profile, max_error))

    def tune(
        self,
        budget: float = 60,
        *,
        max_error: float | None = None,
        both_phases: bool = False,
        upstream: bool = False,
    ) -> Study[tuner.Tuning]:
        """Search for a faster profile for `budget` seconds. The session's own is left as it is.

        `max_error` lets it try what is lossy. `both_phases` adds a decoder's other phase.
        `upstream` starts from upstream RLX's rule set, and tries only what that can act on.
        """
        workloads = tuner.steps_to_tune(self.model, self.workload, both_phases)
        contexts = [self._context(workload) for workload in workloads]
        self.misfits()
        start, only = self.profile, None
        if upstream:
            model = upstream_model(contexts[0])
            if start.experiments or any(start.get(x.key) != x.default for x in OWN_FIELDS):
                message = "upstream RLX reads no experiment and no key of Studio's own"
                warnings.warn(f"{message}, so the search starts without them", stacklevel=2)
            start = upstream_rules(start)
            only = partial(upstream_moves, model, max_error is not None)
        return Study(partial(tuner.tune, contexts, start, budget, max_error, only=only))

    def quality(
        self, text: TextSource, *, window: int = scorer.WINDOW, max_tokens: int = scorer.MAX_TOKENS
    ) -> Study[Quality]:
        """How far the profile moves a decoder's predictions on the text in a file."""
        profile, passage = self.profile, Text.read(text)

        def steps(stop: Event) -> Steps[Quality]:
            with self._own_steps(profile) as context_for:
                subject = self.model, context_for, profile, passage
                return (yield from scorer.measure_quality(*subject, window, max_tokens, stop))

        return Study(steps)

    def output_quality(self, inputs: Mapping[str, Array]) -> Study[OutputQuality]:
        """How far the profile moves each output of any model, on these inputs."""
        context = self._new_context(*self.model.bind_cached(inputs))
        self._fit.misfits(self.profile, context.workload, self._connection, self.target)
        return Study(partial(compare_outputs, context, self.profile))

    def sensitivity(self, text: TextSource, windows: int = 4) -> Study[dict[str, float]]:
        """By name, an estimate of the KL that each matrix would add if it alone were in Q4_0."""
        return Study(partial(rank_weights, self.model, self.profile, Text.read(text), windows))

    def tune_on_text(
        self, text: TextSource, max_kl: float, objective: str = "time", budget: float = 60
    ) -> Study[tuner.Tuning]:
        """Search for the fastest or the smallest mix of formats whose KL is within `max_kl`."""
        self.misfits()
        subject = self._context(self.workload), self._context, self.profile, Text.read(text)
        return Study(partial(tune_on_text, *subject, max_kl, objective, budget))

    def check(
        self, *, slower_by: float | None = None, text: TextSource | None = None
    ) -> Study[checking.Check]:
        """Whether the profile's evidence still holds. Times count only if given a tolerance, and
        the bound on KL only if given a text."""
        if text:
            subject = self.model, self._context_here, self.profile, Text.read(text)
            return Study(partial(check_on_text, self.check(slower_by=slower_by), *subject))
        workloads = checking.recorded_steps(self.model, self.workload, self.profile)
        contexts = [self._context(workload) for workload in workloads]
        self.misfits()
        stale = self._fit.stale_switches(self.profile, self.workload)
        return Study(partial(checking.check, contexts, self.profile, stale, slower_by))

    def diff(self, a: CompileProfile, b: CompileProfile) -> Study[comparison.Difference]:
        """What changes from `a` to `b`. With no adapter, all but the time and the error."""
        self.misfits(a := self.fitted(a))
        self.misfits(b := self.fitted(b))
        return Study(partial(comparison.diff, self._context(self.workload), a, b))

    def analyse(
        self, compilation: Compilation, measurement: Measurement
    ) -> Study[roofline.Analysis]:
        """Each launch's work and rates against the adapter's ceilings, and what bounds it."""
        context = self._context(self.workload)
        return Study(partial(roofline.analyse, context, compilation.program, measurement))

    def bundle(
        self,
        folder: str | Path,
        *,
        target: NamedTarget | str | Path | None = None,
        context: int | None = None,
        chunk: int | None = None,
    ) -> Study[bundling.Bundle]:
        """Write a folder that runs without Studio, for `target`, the session's, or else `webgpu`.

        A decoder takes up to `context` tokens, `chunk` at a time. Any other model is built for the
        session's step, whose inputs are the sample. The target `here` is the session's adapter.
        """
        if target == HERE:
            target = NamedTarget(str(self.adapter), self.adapter.target)
        aim = find_target(target or self.target or "webgpu")

        def context_for(workload: Workload, given: Mapping[str, Array] | None) -> Context:
            return self._new_context(workload, given).for_target(aim)

        inputs = self._step.inputs and {**(self.request.inputs or {}), **self._step.inputs}
        plan = bundling.plan(Step(self.model, self.workload, inputs), context_for, context, chunk)
        return Study(partial(bundling.write, plan, self.profile, Path(folder)))

    def carry_over(self, profile: CompileProfile | None = None) -> CarryOver:
        """What upstream RLX makes of a profile for this model. Print it for the words."""
        return carry_over(profile or self.profile, upstream_model(self._context(self.workload)))

    def export(self, path: str | Path) -> None:
        """Write the session's profile as a `.rlx.toml`."""
        self.profile.save(path)

    def _change_set(self) -> None:
        """After a change of adapter."""
        profile = with_its_set(self.profile, self._connection, self.target)
        if profile.adapter_kind != self.profile.adapter_kind:
            self.history.change(profile)

    def _adopt(self, step: Step, request: WorkloadRequest) -> None:
        model = step.model
        self.model, self.workload, self.request, self._step = model, step.workload, request, step
        self._graph = lru_cache(8)(model.graph)
        self._fit = Fit(model, self._context)
        self._context.cache_clear()

    def _new_context(
        self, workload: Workload, inputs: Mapping[str, Array] | None = None
    ) -> Context:
        if inputs is None and workload == self._step.workload:
            inputs = self._step.inputs
        context = Context(self.model, workload, self._graph, self._connection, inputs)
        return context.for_target(self.target)

    def _context_here(self, workload: Workload) -> Context:
        return self._context(workload).for_target(None)

    @contextmanager
    def _own_steps(self, profile: CompileProfile) -> Iterator[Callable[[Workload], Context]]:
        """For work that does not run the session's step. Edits are judged by those that it runs."""
        steps = list[Workload]()

        def context_for(step: Workload) -> Context:
            steps.append(step)
            return self._context(step)

        self.misfits(replace(profile, kernel_edits=()))
        yield context_for
        self._fit.warn_of_stale_edits(profile, steps)

    def _uncached_workload(self) -> Workload:
        """For a decoder it is a prefill, of one token only if that length was asked for."""
        step = self.workload
        if not self.model.generates:
            return step
        keeps_length = step.phase == "prefill" or step.seq == self.request.seq
        return self.model.workload("prefill", step.batch, step.seq if keeps_length else None)
