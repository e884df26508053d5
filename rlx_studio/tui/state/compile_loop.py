"""The compile loop: from a profile to its compilation and measurement, in the background."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import lru_cache, partial
from typing import NamedTuple, TypeVar

from rlx_studio.compiler.compilation import Compilation
from rlx_studio.errors import CheckError, NoAdapterError, StudioError, machine_fault
from rlx_studio.ir.backend import Adapter, Source
from rlx_studio.lab.measurement import Measurement
from rlx_studio.lab.session import Session
from rlx_studio.lab.studies.roofline import Analysis
from rlx_studio.lab.workload_request import WorkloadRequest
from rlx_studio.process.gc_settings import collecting_afterwards
from rlx_studio.profile.compile_profile import CompileProfile
from rlx_studio.tui.state.executor import SerialExecutor

_T = TypeVar("_T")

_QUIET_S = 0.05
"""A result is this old before it is rendered and run, so that it is painted first, and in case
another request follows at once."""
_COMPILE_CACHE_SIZE = 16
"""So that neither an undo nor a baseline compiles again."""
_DWELL_S = 0.15
"""A cursor that stays on a switch this long is not just passing over it."""
_PREFETCH_LIMIT_S = 0.5
"""A compile cannot be stopped, so one that is only a guess must not hold up the next for long."""


class Compiled(NamedTuple):
    compilation: Compilation
    failed_check: str
    past: int
    """The tokens in the caches."""
    misfits: list[str]
    seconds: float
    """The processor's time for the compile."""


class CompileLoop:
    """The latest results. `report` is called on the screen's thread whenever they change.

    A compilation goes to `draw` before it is reported, so that one frame shows all of it.
    """

    def __init__(
        self,
        session: Session,
        report: Callable[[], None],
        painted: Callable[[], Awaitable[None]],
        draw: Callable[[Compilation], Awaitable[None]],
    ) -> None:
        self.session = session
        self.adapter: Adapter | None = None
        self.compiled: Compiled | None = None
        self.sources: tuple[Source, ...] = ()
        """Of `compiled`. It is rendered after it has been shown, and until then this is empty."""
        self.measurement: Measurement | None = None
        self.analysis: Analysis | None = None
        """Of the fresh measurement."""
        self.compiled_is_stale = self.measurement_is_stale = True
        self.activity = ""
        """What is under way, if anything."""
        self.failure = ""
        self.no_adapter = ""
        """Why the NumPy backend is standing in, if it is."""
        self.script_error = ""
        """Why the model's script or file, as last saved, could not be opened."""
        self._report, self._painted, self._draw = report, painted, draw
        self._compile = lru_cache(_COMPILE_CACHE_SIZE)(self._compile_afresh)
        self._compiling = SerialExecutor("compile")
        # A superseded measurement keeps its thread until the session ends it.
        self._measuring = SerialExecutor("measure", threads=4)
        self._device = asyncio.Lock()

    @property
    def fresh_measurement(self) -> Measurement | None:
        return None if self.measurement_is_stale else self.measurement

    async def run(self, profile: CompileProfile, baseline: CompileProfile | None) -> None:
        """Cancel this to make way for a newer request."""
        self.compiled_is_stale = self.measurement_is_stale = True
        self.failure, self.analysis = "", None
        try:
            if self.adapter is None:
                self._begin("opening the device")
                self.adapter = await self._compiling.run(self._open)
            self._begin("compiling")
            with collecting_afterwards():
                await self._painted()  # Or the key's answer would share the GIL with the compile.
                compiled = await self._compiling.run(partial(self._compile, profile))
                self.compiled, self.sources, compilation = compiled, (), compiled.compilation
                await self._draw(compilation)
                self.compiled_is_stale = False
                self._begin("waiting for the device" if self._device.locked() else "measuring")
                await asyncio.sleep(_QUIET_S)
            self.sources = await self._measuring.run(partial(self.session.sources, compilation))
            self._report()
            if self.session.has_times:
                before = await self._compiling.run(partial(self._compile_baseline, baseline))
                async with self._device:
                    await self._measure(compilation, before)
            if measurement := self.fresh_measurement:
                self._begin("analysing")
                study = self.session.analyse(compilation, measurement)
                needs_device = await self._measuring.run(partial(next, iter(study), None))
                finish = self.undisturbed if needs_device else self._measuring.run
                self.analysis = await finish(study.result)
        except Exception as error:
            self.failure = explain(error)
        self._begin("")

    async def prefetch(
        self,
        edit: Callable[[CompileProfile], CompileProfile],
        draw: Callable[[Compilation], Awaitable[None]],
    ) -> None:
        """Compile and draw the result of an edit, so that making it only has to paint."""
        await asyncio.sleep(_DWELL_S)
        shown = None if self.compiled_is_stale else self.compiled
        if shown and shown.seconds < _PREFETCH_LIMIT_S:
            with suppress(Exception), collecting_afterwards():  # The edit itself would report it.
                edited = partial(self._compile, edit(shown.compilation.profile))
                await draw((await self._compiling.run(edited)).compilation)

    async def undisturbed(self, job: Callable[[], _T]) -> _T:
        """Give a job the device in its turn, and until it ends, even if its caller has gone."""
        await self._device.acquire()
        running = self._measuring.run(job)
        unfailing = asyncio.gather(running, return_exceptions=True)
        unfailing.add_done_callback(lambda _: self._device.release())
        return await asyncio.shield(running)

    async def reload(self, step: WorkloadRequest | None = None) -> bool:
        """Change the step, or else open the model again. On failure the last good one stays."""
        try:
            await self._compiling.run(partial(self._reopen, step))
            self.script_error = ""
        except Exception as error:
            self.script_error = explain(error)
        self._report()
        return not self.script_error

    def close(self) -> None:
        self._compiling.close()
        self._measuring.close()

    def _begin(self, activity: str) -> None:
        self.activity = activity
        self._report()

    def _reopen(self, step: WorkloadRequest | None) -> None:
        if step:
            self.session.use_workload(*step)
        else:
            self.session.reload()
        self._compile.cache_clear()

    def _open(self) -> Adapter:
        try:
            return self.session.adapter
        except NoAdapterError as error:
            self.no_adapter = str(error)
            self.session.use_backend("numpy")
            return self.session.adapter

    def _compile_afresh(self, profile: CompileProfile) -> Compiled:
        started = time.thread_time()
        try:
            compilation, failed_check = self.session.compile(profile), ""
        except CheckError as error:
            compilation, failed_check = self.session.compile(profile, strict=False), str(error)
        past, misfits = self.session.workload.past, self.session.misfits(profile)
        return Compiled(compilation, failed_check, past, misfits, time.thread_time() - started)

    def _compile_baseline(self, profile: CompileProfile | None) -> Compilation | None:
        """A profile that does not compile has already said so, and is no baseline."""
        with suppress(StudioError):
            return self._compile(profile).compilation if profile else None
        return None

    async def _measure(self, compilation: Compilation, baseline: Compilation | None) -> None:
        figures = await self._measuring.run(
            partial(self.session.measurements, compilation, baseline)
        )
        try:
            while measurement := await self._measuring.run(lambda: next(figures, None)):
                self.measurement, self.measurement_is_stale = measurement, False
                self.session.history.record(compilation.profile, measurement)
                self._begin("measuring" if measurement.provisional else "checking the outputs")
        except asyncio.CancelledError:
            self.session.interrupt()  # A software adapter would take the cores from the compile.
            raise


def explain(error: Exception) -> str:
    """Even a bug in Studio is shown rather than raised: quitting would lose the user's edits."""
    if isinstance(error, StudioError):
        return str(error)
    return machine_fault(error) or f"internal error: {type(error).__name__}: {error}"
