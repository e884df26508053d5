"""One model, one workload and one device: the loop that the TUI and the commands both drive."""

import threading
import uuid
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple, Self, TypeVar

import numpy as np

from rlx_studio.compiler.compilation import Compilation
from rlx_studio.compiler.pipeline import assert_clean, compile_graph
from rlx_studio.errors import NoAdapterError, StudioError
from rlx_studio.ir.backend import Adapter, Source, find_backend
from rlx_studio.ir.graph import Graph
from rlx_studio.ir.program import Program
from rlx_studio.ir.sampling import Sample, with_sampler
from rlx_studio.ir.target import Target
from rlx_studio.ir.types import Array
from rlx_studio.lab.catalog import ModelSource, find_model, starting_profile
from rlx_studio.lab.measurement import Measurement
from rlx_studio.lab.profile_fit import Fit
from rlx_studio.lab.studies import ablation, checking, comparison, roofline, verification
from rlx_studio.lab.studies.rig import Rig
from rlx_studio.lab.studies.study import Study
from rlx_studio.lab.timing import measuring
from rlx_studio.lab.trial import Prompt, Trial
from rlx_studio.lab.tuning import tuner
from rlx_studio.models.model import Model, Workload
from rlx_studio.profile.compile_profile import CompileProfile
from rlx_studio.runtime import jobs
from rlx_studio.runtime.host import Host, InProcess, Job, Worker

T = TypeVar("T")


class Generation(NamedTuple):
    tokens: list[int]
    """The new tokens alone."""
    text: str | None
    """Those as text, if the model has a tokenizer."""


class Session:
    """`model` is anything that the command line takes as MODEL, or a `ModelFlow`.

    The device lives in a worker process, which starts while the model loads, unless `isolate` is
    false. The methods that return a `Study` do nothing until it is iterated or asked its result.
    """

    _adapter: Adapter | NoAdapterError | None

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
    ) -> None:
        self.source = model
        self._open_model = partial(find_model, model, random_weights)
        self._request = phase, batch, seq, past
        self._new_host = partial(Worker, niceness=niceness) if isolate else InProcess
        self._opening = threading.Lock()
        self._connect(backend, adapter)
        with ExitStack() as unless_opened:
            unless_opened.callback(self.close)
            self._adopt(self._open_model())
            self.profile, self.profile_name = starting_profile(
                profile, model, self.model, self.workload
            )
            unless_opened.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._host.close()

    def use_backend(self, backend: str, adapter: str | None = None) -> None:
        find_backend(backend)
        self.close()
        self._connect(backend, adapter)

    def reload(self) -> None:
        """Open the model again, as after its script was edited. If that fails, nothing changes."""
        model = self._open_model()
        model.graph(model.workload(*self._request))
        self._adopt(model)

    @property
    def hir(self) -> Graph:
        return self._graph(self.workload)

    @property
    def adapter(self) -> Adapter:
        """Raises `NoAdapterError` if the backend has nothing to run on."""
        with self._opening:
            if self._adapter is None:
                try:
                    self._adapter = self._call(jobs.describe)
                except NoAdapterError as error:
                    self._adapter = error
            if isinstance(self._adapter, NoAdapterError):
                raise self._adapter
            return self._adapter

    def compile(self, profile: CompileProfile | None = None, *, strict: bool = True) -> Compilation:
        """Needs no weights. With no adapter, it compiles for what WebGPU guarantees everywhere.

        If `strict`, a site that `fusion.assert_clean` forbids raises `CheckError`.
        """
        profile = profile or self.profile
        self.misfits(profile)
        return self._compile(self._step(self.workload, profile), self.workload, profile, strict)

    def misfits(self, profile: CompileProfile | None = None) -> list[str]:
        """Site switches that name no site of this model, and evidence that is of another.

        Whatever compiles, runs or studies a profile asks this too. Each is warned of once.
        """
        return self._fit.misfits(profile or self.profile, self.workload)

    def sources(self, compilation: Compilation) -> tuple[Source, ...]:
        """The code of each launch, as the backend runs it."""
        return self._backend.render(compilation.program)

    def run(self, inputs: Mapping[str, Array] | None = None) -> dict[str, Array]:
        """One uncached pass. Shapes follow the inputs; with none, they are seeded and random."""
        if inputs is None:
            _, batch, seq, _ = self._request
            whole = (
                self.model.workload("prefill", batch, seq)
                if self.model.generates
                else self.workload
            )
            inputs = self.model.example_inputs(whole)
        workload, arrays = self.model.bind(inputs)
        program = self._runnable(self._graph(workload), workload)
        outputs = self._call(jobs.run, program, arrays)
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
        model = self.model
        if not model.generates:
            raise StudioError(f"{model.name} is not a decoder, so it cannot generate")
        if self.workload.batch > 1:
            raise StudioError("generating continues one prompt, so its batch must be 1")
        if max_new < 1:
            raise StudioError(f"the number of new tokens must be at least 1, not {max_new}")
        if chat and not isinstance(prompt, str):
            raise StudioError("a chat template applies to text, not to token ids")
        tokens = self._encode(prompt, chat) if isinstance(prompt, str) else list(prompt)
        if not tokens:
            raise StudioError("the prompt is empty")
        model.bind({"input_ids": np.array([tokens], np.float64)})
        decode = model.workload("decode", past=len(tokens) + max_new - 1)
        prefill = replace(model.workload("prefill", seq=len(tokens)), capacity=decode.capacity)
        stop = model.stop_tokens if isinstance(prompt, str) else frozenset()
        tokenizer = model.tokenizer()
        programs = (
            self._runnable(self._step(x, self.profile, x is prefill), x) for x in (prefill, decode)
        )
        new = self._call(jobs.generate, *programs, tokens, max_new, stop)
        return Generation(new, tokenizer.decode(new) if tokenizer else None)

    def measure(
        self, baseline: CompileProfile | Compilation | None = None, *, verify: bool = True
    ) -> Measurement:
        """Time the session's profile, and its change from `baseline` if there is one."""
        if isinstance(baseline, CompileProfile):
            baseline = self.compile(baseline)
        for result in self.measurements(self.compile(), baseline, verify=verify):
            if result.estimated or result.accuracy or not (verify or result.provisional):
                return result
        raise StudioError("the measurement gave way to a newer request")

    def measurements(
        self, compilation: Compilation, baseline: Compilation | None = None, *, verify: bool = True
    ) -> Iterator[Measurement]:
        """A provisional figure, the settled one with its change, then that with its accuracy.

        It ends early when a newer request is made of the device, from any thread.
        """
        self._prepare_to_run(self.hir)
        trial = self._trial(compilation)
        standard = self._rig(self.workload).standard(compilation) if verify else None
        programs = compilation.program, baseline and baseline.program
        return self._host.stream(measuring.measure, trial, *programs, standard)

    def interrupt(self) -> None:
        """End a running `measurements` early, from any thread, to leave the machine to others."""
        self._host.interrupt()

    def ablate(self, classes: Sequence[str] = ()) -> Study[ablation.Ablation]:
        """What each class with a site saves, gains and costs in error; or only these classes."""
        self.misfits()
        return Study(partial(ablation.ablate, self._rig(self.workload), self.profile, classes))

    def sweep(
        self, axis: str, values: Sequence[int], classes: Sequence[str] = ()
    ) -> Study[ablation.Sweep]:
        """`ablate` at each of several values of `seq`, `batch` or `past`."""
        workloads = ablation.along(self.model, self.workload, axis, values)
        rigs = {value: self._rig(workload) for value, workload in workloads.items()}
        self.misfits()
        return Study(partial(ablation.sweep, axis, rigs, self.profile, classes))

    def verify(
        self, inputs: Mapping[str, Array] | None = None, *, max_error: float | None = None
    ) -> Study[verification.Verification]:
        """Whether the kernels are correct, what the profile costs, and the cause of a failure.

        `max_error` bounds the cost. With `inputs`, a decoder's step is their prefill.
        """
        step = (self.workload, None) if inputs is None else self.model.bind_cached(inputs)
        rig = self._rig(*step)
        self.misfits()
        return Study(partial(verification.verify, rig, self.profile, max_error))

    def tune(
        self, budget: float = 60, *, max_error: float | None = None, both_phases: bool = False
    ) -> Study[tuner.Tuning]:
        """Search for a faster profile for `budget` seconds. The session's own is left as it is.

        `max_error` lets it try what is lossy. `both_phases` adds a decoder's other phase.
        """
        workloads = tuner.steps_to_tune(self.model, self.workload, both_phases)
        rigs = [self._rig(workload) for workload in workloads]
        self.misfits()
        return Study(partial(tuner.tune, rigs, self.profile, budget, max_error))

    def check(self, *, slower_by: float | None = None) -> Study[checking.Check]:
        """Whether the profile's evidence still holds. Times count only if given a tolerance."""
        workloads = checking.recorded_steps(self.model, self.workload, self.profile)
        rigs = [self._rig(workload) for workload in workloads]
        self.misfits()
        stale = self._fit.stale_switches(self.profile, self.workload)
        return Study(partial(checking.check, rigs, self.profile, stale, slower_by))

    def diff(self, a: CompileProfile, b: CompileProfile) -> Study[comparison.Difference]:
        """What changes from `a` to `b`. With no adapter, all but the time and the error."""
        self.misfits(a)
        self.misfits(b)
        return Study(partial(comparison.diff, self._rig(self.workload), a, b))

    def analyse(
        self, compilation: Compilation, measurement: Measurement
    ) -> Study[roofline.Analysis]:
        """Each launch's work and rates against the adapter's ceilings, and what bounds it."""
        rig = self._rig(self.workload)
        return Study(partial(roofline.analyse, rig, compilation.program, measurement))

    def export(self, path: str | Path) -> None:
        """Write the session's profile as a `.rlx.toml`."""
        self.profile.save(path)

    def _adopt(self, model: Model) -> None:
        self.model, self.workload = model, model.workload(*self._request)
        self._graph = lru_cache(8)(model.graph)
        self._fit = Fit(model, lambda x, profile: self._rig(x).compile(profile))
        self._prompt = lru_cache(1)(partial(Prompt.before, model))
        self._reference_key = uuid.uuid4()

    def _connect(self, backend: str, adapter: str | None) -> None:
        self._backend = find_backend(backend)
        self._host: Host = self._new_host(backend, adapter)
        self._adapter = None
        self._host.begin(jobs.describe)

    def _compile(
        self, hir: Graph, workload: Workload, profile: CompileProfile, strict: bool = True
    ) -> Compilation:
        try:
            target = self.adapter.target
        except NoAdapterError:
            target = Target()
        compilation = compile_graph(hir, profile, workload.phase, target)
        if strict:
            assert_clean(compilation)
        return compilation

    def _step(self, workload: Workload, profile: CompileProfile, keep_logits: bool = True) -> Graph:
        """The model's graph, and the sampler after it if the profile puts that on the device."""
        hir, wanted = self._graph(workload), profile.sampling
        if not (self.model.generates and (wanted.on_device or wanted.temperature > 0)):
            return hir
        sample = Sample(wanted.temperature, wanted.top_k, wanted.top_p, wanted.seed)
        return with_sampler(hir, workload.seq, sample, keep_logits)

    def _rig(self, workload: Workload, inputs: Mapping[str, Array] | None = None) -> Rig:
        graph = partial(self._step, workload)
        return Rig(
            self.model, workload, graph, self._backend, self._host, lambda: self.adapter, inputs
        )

    def _trial(self, compilation: Compilation) -> Trial:
        step = self.workload
        key = self._reference_key, step, compilation.profile.sampling
        return Trial(key, compilation.hir, self._example_inputs, step.past, self._prompt(step))

    def _runnable(self, hir: Graph, workload: Workload) -> Program:
        self._prepare_to_run(hir)
        self.misfits()
        return self._compile(hir, workload, self.profile).program

    def _prepare_to_run(self, hir: Graph) -> None:
        """Fail before any download if there is no adapter, and before any upload on bad weights."""
        _ = self.adapter
        self.model.check_weights(hir)

    def _call(self, job: Job[T], *arguments: object) -> T:
        for result in self._host.stream(job, *arguments):
            return result
        raise StudioError("the session was closed")

    @property
    def _example_inputs(self) -> dict[str, Array]:
        return self.model.example_inputs(self.workload)

    def _encode(self, text: str, chat: bool) -> list[int]:
        if text.encode(errors="replace").decode() != text:
            raise StudioError("the prompt is not UTF-8 text")
        tokenizer = self.model.tokenizer()
        if tokenizer is None:
            raise StudioError(f"{self.model.name} has no tokenizer: give token ids instead")
        if chat:  # The template has written the special tokens already.
            return list(tokenizer.encode(self.model.chat(text), add_special_tokens=False).ids)
        return list(tokenizer.encode(text).ids)
