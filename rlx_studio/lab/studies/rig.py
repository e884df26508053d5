"""One step of one model on one device, under any profile: all that a study needs of a session."""

import hashlib
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, lru_cache, partial, reduce
from typing import TypeVar

from rlx_studio.compiler.compilation import Compilation
from rlx_studio.compiler.pipeline import compile_graph
from rlx_studio.errors import DeviceError, NoAdapterError, StudioError
from rlx_studio.ir.backend import Adapter, Backend
from rlx_studio.ir.graph import Graph
from rlx_studio.ir.target import Target
from rlx_studio.ir.types import Array
from rlx_studio.lab.measurement import Change, Measurement
from rlx_studio.lab.numerics.assessment import Criteria
from rlx_studio.lab.studies import device_jobs
from rlx_studio.lab.studies.class_switches import fired, switched
from rlx_studio.lab.timing.intervals import corrected
from rlx_studio.lab.timing.method import Round
from rlx_studio.lab.trial import Trial
from rlx_studio.models.model import Model, Workload
from rlx_studio.profile.compile_profile import CompileProfile
from rlx_studio.profile.registry import find_class
from rlx_studio.runtime.host import Host, Job

T = TypeVar("T")


class SupersededError(StudioError):
    """The device was given a newer request, or closed."""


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


class Rig:
    def __init__(
        self,
        model: Model,
        workload: Workload,
        graph: Callable[[CompileProfile], Graph],
        backend: Backend,
        host: Host,
        adapter: Callable[[], Adapter],
        inputs: Mapping[str, Array] | None = None,
    ) -> None:
        self.model, self.workload, self.backend = model, workload, backend
        self._graph, self._host, self._adapter, self._inputs = graph, host, adapter, inputs
        self.compile = lru_cache(8)(self._compile)

    @property
    def adapter(self) -> Adapter:
        return self._adapter()

    @cached_property
    def inputs(self) -> Mapping[str, Array]:
        return self.model.example_inputs(self.workload) if self._inputs is None else self._inputs

    def compile_graph(self, hir: Graph, profile: CompileProfile) -> Compilation:
        try:
            target = self.adapter.target
        except NoAdapterError:
            target = Target()
        return compile_graph(hir, profile, self.workload.phase, target)

    def fingerprint(self, compilation: Compilation) -> str:
        """Equal for two compilations that give the device the same work, in any process."""
        program, digest = compilation.program, hashlib.sha256()
        for launch, source in zip(program.launches, self.backend.render(program), strict=True):
            digest.update(f"{source.text}{source.grid}{launch.buffers}".encode())
        buffers = [(x.type.shape, x.type.format.value, x.slot) for x in program.buffers]
        weights = [x.name for x in program.buffers if x.weight]
        digest.update(f"{buffers}{weights}{program.batches}{program.feedback}".encode())
        return digest.hexdigest()

    def trial(self, compilation: Compilation) -> Trial:
        """Fails before any download with no adapter, and before any upload on bad weights."""
        _ = self.adapter
        self.model.check_weights(compilation.hir)
        return Trial(None, compilation.hir, self.inputs, self.workload.past)

    def standard(self, compilation: Compilation, max_error: float | None = None) -> Criteria:
        """A lossy substitute has no meaning but its rule, so the compiler is checked without it."""
        profile, entries = compilation.profile, map(find_class, fired(compilation))
        inexact = [x.id for x in entries if x.lossy and x.support == "substitute"]
        without = reduce(partial(switched, on=False, phase=None), inexact, profile)
        faithful = self.compile_graph(compilation.hir, without).program if inexact else None
        phase, target = self.workload.phase, self.adapter.target
        alike = partial(compile_graph, profile=profile, phase=phase, target=target)
        return Criteria(alike, max_error, faithful)

    def glance(self, compilation: Compilation) -> Measurement:
        return self.call(device_jobs.glance, self.trial(compilation), compilation.program)

    def compare(self, ours: Compilation, baseline: Compilation, among: int) -> tuple[float, Change]:
        """The step's time and its change, as one of `among` comparisons that are read together."""
        programs = ours.program, baseline.program
        return self.call(device_jobs.compare, self.trial(ours), *programs, corrected(among))

    def race(self, ours: Compilation, baseline: Compilation) -> tuple[list[Round], float]:
        return self.call(device_jobs.race, self.trial(ours), ours.program, baseline.program)

    def call(self, job: Job[T], *arguments: object) -> T:
        for result in self._host.stream(job, *arguments):
            return result
        raise SupersededError("the study gave way to a newer request")

    def _compile(self, profile: CompileProfile) -> Compilation:
        return self.compile_graph(self._graph(profile), profile)
