"""The context of one step: a model, a workload and a device, to compile and run under any profile.

A session and its studies reach the compiler and the device only through this.
"""

import copy
import hashlib
import uuid
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, lru_cache, partial, reduce
from typing import Self, TypeVar

from rlx_studio.compiler.compilation import Compilation
from rlx_studio.compiler.pipeline import assert_clean, compile_graph
from rlx_studio.errors import DeviceError, StudioError
from rlx_studio.ir.backend import Adapter, find_backend, reference, render_program
from rlx_studio.ir.graph import Graph
from rlx_studio.ir.leaves import Input
from rlx_studio.ir.rendered import RenderedProgram
from rlx_studio.ir.sampling import Sample, with_sampler
from rlx_studio.ir.target import Target
from rlx_studio.ir.types import Array
from rlx_studio.lab import device_jobs
from rlx_studio.lab.class_switches import fired, switched
from rlx_studio.lab.connection import Connection, SupersededError
from rlx_studio.lab.edit_guard import EditGuard
from rlx_studio.lab.kernel_files import with_edits
from rlx_studio.lab.measurement import Change, Measurement
from rlx_studio.lab.numerics.assessment import Criteria
from rlx_studio.lab.numerics.expectation import tapping
from rlx_studio.lab.timing import measuring
from rlx_studio.lab.timing.intervals import corrected
from rlx_studio.lab.timing.method import Round
from rlx_studio.lab.trial import Prompt, Trial
from rlx_studio.models.model import Model, Workload
from rlx_studio.models.readers import integers
from rlx_studio.profile.compile_profile import CompileProfile
from rlx_studio.profile.kernel_edit import KernelEdit
from rlx_studio.profile.registry import find_class
from rlx_studio.profile.targets import NamedTarget
from rlx_studio.runtime.host import Job

T = TypeVar("T")

_COMPILE_CACHE_SIZE = 8
"""So that neither an undo nor a baseline compiles again."""


@contextmanager
def if_it_runs(candidate: str) -> Iterator[None]:
    """Pass over what cannot be compiled or run. The user hears of it if the device went down."""
    try:
        yield
    except SupersededError:
        raise
    except DeviceError as error:
        warnings.warn(f"passing over {candidate}: {error}", stacklevel=1)
    except StudioError:
        pass


class Context:
    """`hir` is the model's graph for `workload`. Without `inputs`, they are seeded and random."""

    elsewhere: NamedTarget | None = None
    """The device to compile for, if it is not the connection's. Nothing can then be run."""

    def __init__(
        self,
        model: Model,
        workload: Workload,
        hir: Callable[[Workload], Graph],
        connection: Connection,
        inputs: Mapping[str, Array] | None = None,
    ) -> None:
        self.model, self.workload, self.backend = model, workload, connection.backend
        self._hir, self._connection, self._inputs = hir, connection, inputs
        self._id, self.lanes = uuid.uuid4(), connection.lanes
        self.edit_guard = EditGuard(connection, workload.past)
        self.compile = lru_cache(_COMPILE_CACHE_SIZE)(self._compile)

    @property
    def adapter(self) -> Adapter:
        return self._connection.adapter

    @property
    def target(self) -> Target:
        return self.elsewhere.target if self.elsewhere else self._connection.target

    def for_target(self, elsewhere: NamedTarget | None) -> Self:
        """A device that is not here takes WGSL, whatever the connection's backend."""
        if elsewhere == self.elsewhere:
            return self
        other = copy.copy(self)
        other.elsewhere, other.compile = elsewhere, lru_cache(_COMPILE_CACHE_SIZE)(other._compile)
        other.backend = find_backend("wgpu") if elsewhere else self._connection.backend
        return other

    @property
    def place(self) -> str:
        return self._connection.place

    @property
    def hir(self) -> Graph:
        return self._hir(self.workload)

    @cached_property
    def inputs(self) -> Mapping[str, Array]:
        return self.model.example_inputs(self.workload) if self._inputs is None else self._inputs

    @property
    def input_shapes(self) -> str:
        """As a profile's evidence records them."""
        inputs = (x.op for x in self.hir.nodes if isinstance(x.op, Input))
        spelt = (f"{x.name}={','.join(map(str, x.type.shape))}" for x in inputs)
        return "" if self.model.generates else " ".join(spelt)

    def graph(self, profile: CompileProfile, keep_logits: bool = True) -> Graph:
        """The model's graph, and the sampler after it if the profile puts that on the device."""
        wanted = profile.sampling
        if not (self.model.generates and (wanted.on_device or wanted.temperature > 0)):
            return self.hir
        sample = Sample(wanted.temperature, wanted.top_k, wanted.top_p, wanted.seed)
        return with_sampler(self.hir, self.workload.seq, sample, keep_logits)

    def compile_graph(self, hir: Graph, profile: CompileProfile) -> Compilation:
        return compile_graph(hir, profile, self.workload.phase, self.target)

    def render(self, compilation: Compilation) -> RenderedProgram:
        """What is shown and what is run both come from here."""
        return with_edits(self.render_unedited(compilation), compilation.profile.kernel_edits)

    def render_unedited(self, compilation: Compilation) -> RenderedProgram:
        return render_program(self.backend, compilation.program)

    def stale_edits(self, compilation: Compilation) -> list[KernelEdit]:
        """Those of its profile whose kernels it does not have."""
        if not (edits := compilation.profile.kernel_edits):
            return []
        digests = {x.digest for x in self.render_unedited(compilation).kernels.values()}
        return [x for x in edits if x.replaces not in digests]

    def runnable(self, hir: Graph, profile: CompileProfile) -> RenderedProgram:
        """The program to run for its outputs. It must pass `fusion.assert_clean`."""
        self._preflight(hir)
        compilation = self.compile_graph(hir, profile)
        assert_clean(compilation)
        return self.render(compilation)

    def fingerprint(self, compilation: Compilation) -> str:
        """Equal for two compilations that give the device the same work, in any process."""
        program, digest = self.render(compilation), hashlib.sha256()
        for launch, source in zip(program.launches, program.sources, strict=True):
            digest.update(f"{source.text}{source.grid}{launch.buffers}".encode())
        buffers = [(x.type.shape, x.type.format.value, x.slot) for x in program.buffers]
        weights = [x.name for x in program.buffers if x.weight]
        digest.update(f"{buffers}{weights}{program.batches}{program.feedback}".encode())
        return digest.hexdigest()

    def trial(self, compilation: Compilation) -> Trial:
        """Trials of one graph have one key, so they share the reference's outputs."""
        self._preflight(compilation.hir)
        key = self._id, compilation.profile.sampling
        return Trial(key, compilation.hir, self.inputs, self.workload.past, self._prompt)

    def criteria(
        self, compilation: Compilation, max_error: float | None = None, by_layer: bool = False
    ) -> Criteria:
        """A lossy substitute has no meaning but its rule, so the compiler is checked without it."""
        profile, entries = compilation.profile, map(find_class, fired(compilation))
        inexact = [x.id for x in entries if x.approximates]
        without = reduce(partial(switched, on=False, phase=None), inexact, profile)
        faithful = self.compile_graph(compilation.hir, without).program if inexact else None
        routing, _, graph = tapping(compilation.hir)
        reads_inside = by_layer or routing.routers
        tapped = self.render(self.compile_graph(graph, profile)) if reads_inside else None
        return Criteria(tapped, max_error, faithful, by_layer)

    def measurements(
        self, compilation: Compilation, baseline: Compilation | None, verify: bool
    ) -> Iterator[Measurement]:
        trial, criteria = self.trial(compilation), self.criteria(compilation) if verify else None
        programs = self.render(compilation), baseline and self.render(baseline)
        self.edit_guard.admit(programs[0])
        if programs[1] and self.edit_guard.has_refused(programs[1]):
            programs = programs[0], None  # As after the undo of an edit that never ends.
        elif programs[1]:
            self.edit_guard.admit(programs[1])
        return self._connection.stream(measuring.measure, trial, *programs, criteria)

    def quick_time(self, compilation: Compilation) -> Measurement:
        return self.call(device_jobs.quick_time, self.trial(compilation), self.render(compilation))

    def compare(self, ours: Compilation, baseline: Compilation, among: int) -> tuple[float, Change]:
        """The step's time and its change, as one of `among` comparisons that are read together."""
        programs = self.render(ours), self.render(baseline)
        return self.call(device_jobs.compare, self.trial(ours), *programs, corrected(among))

    def race(self, ours: Compilation, baseline: Compilation) -> tuple[list[Round], float]:
        return self.call(
            device_jobs.race, self.trial(ours), self.render(ours), self.render(baseline)
        )

    def call(self, job: Job[T], *arguments: object) -> T:
        for program in arguments:
            if isinstance(program, RenderedProgram):
                self.edit_guard.admit(program)
        return self._connection.call(job, *arguments)

    def _compile(self, profile: CompileProfile) -> Compilation:
        return self.compile_graph(self.graph(profile), profile)

    def _preflight(self, hir: Graph) -> None:
        """Fail before any download if there is no adapter, and before any upload on bad weights."""
        if self.elsewhere:
            raise StudioError(
                f"this is compiled for {self.elsewhere.name}, so it is not run here;"
                " the page of a `bundle` measures it on that device"
            )
        _ = self.adapter
        self.model.check_weights(hir)
        integers.checked(self._overflows)

    @cached_property
    def _overflows(self) -> Mapping[str, Array]:
        """A step that is timed has no overflow flags, so the reference raises them."""
        if self._inputs is None:
            return {}
        flags = integers.flags_alone(self._hir(self.model.guarded(self.workload)))
        return reference().evaluate(flags, self._inputs, 0) if flags.outputs else {}

    @cached_property
    def _prompt(self) -> Prompt | None:
        return Prompt.before(self.model, self.workload)
