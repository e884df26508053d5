"""The first run of each edited kernel: alone and against a deadline, so that a fault is its own."""

import re
import threading
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from rlx_studio.errors import DeviceError, StudioError
from rlx_studio.ir.program import BufferKind
from rlx_studio.ir.rendered import RenderedProgram, Source
from rlx_studio.lab.connection import Connection, SupersededError
from rlx_studio.runtime.layer_programs import LayerProgram, device_bytes, distinct_pieces
from rlx_studio.runtime.watchdog import HANG_TIMEOUT_VARIABLE, hang_timeout
from rlx_studio.runtime.worker_state import WorkerState, allocate_state

_PLACE = re.compile(r":(\d+):\d+")
_PROSE = re.compile(r"(?!Caused by|In wgpu)[:A-Za-z]")
"""A line of a compiler's message that neither quotes the code nor traces the call."""


class ShaderError(StudioError):
    """An edited shader does not compile."""

    def __init__(self, name: str, compiler_says: str) -> None:
        place = _PLACE.search(compiler_says)
        self.line = int(place[1]) if place else None
        lines = (x.strip() for x in compiler_says.splitlines()[1:] or [compiler_says])
        cause = "; ".join(filter(_PROSE.match, lines)).replace("Shader '' ", "")
        where = f" at line {self.line}" if self.line else ""
        super().__init__(f"the edit of {name} does not compile{where}: {cause}")


class EditGuard:
    def __init__(self, connection: Connection, position: int) -> None:
        self._connection, self._position = connection, position
        self._passed: set[Source] = set()
        self._refused: set[Source] = set()

    def build(self, program: RenderedProgram) -> None:
        """Raises `ShaderError` if an edit does not compile."""
        for index in self._untried(program):
            if refusal := self._connection.call(run_alone, program, index, None):
                raise ShaderError(program.launches[index].name, refusal)

    def admit(self, program: RenderedProgram) -> None:
        """As `build`; and raises `DeviceError` if an edit never ends, or loses the device."""
        for index in self._untried(program):
            source = program.sources[index]
            self._refused.add(source)  # Until it has run, even if this request is dropped.
            self._run(program, index)
            self._refused.discard(source)
            self._passed.add(source)

    def has_refused(self, program: RenderedProgram) -> bool:
        return any(x.source.edited and x.source in self._refused for x in program.kernels.values())

    def _untried(self, program: RenderedProgram) -> Iterator[int]:
        """The first launch of each edit that has not run yet."""
        for kernel, (source, _) in program.kernels.items():
            if source.edited and source not in self._passed:
                yield from islice(
                    (i for i, x in enumerate(program.launches) if x.kernel is kernel), 1
                )

    def _run(self, program: RenderedProgram, index: int) -> None:
        host = self._connection.current_host()
        name, seconds = program.launches[index].name, hang_timeout()
        overdue, replies = threading.Event(), list[str]()

        def stop() -> None:
            overdue.set()
            host.abort()

        deadline = threading.Timer(seconds, stop)
        try:
            for refusal in self._connection.stream(run_alone, program, index, self._position):
                if refusal:
                    raise ShaderError(name, refusal)
                if not replies:  # It is loaded, which may have taken any time.
                    deadline.start()
                replies.append(refusal)
        except DeviceError as error:
            if not overdue.is_set():
                raise DeviceError(f"the edit of {name} lost the device: {error}") from error
        finally:
            deadline.cancel()
        if overdue.is_set():
            advice = f"if it was only slow, raise {HANG_TIMEOUT_VARIABLE}"
            raise DeviceError(f"the edit of {name} was stopped after {seconds:g} s ({advice})")
        if not replies[1:]:
            raise SupersededError("the device was given a newer request")


def run_alone(
    worker: WorkerState, program: RenderedProgram, index: int, position: int | None
) -> Iterator[str]:
    """Why this launch cannot be loaded; or else an empty text once it is, and once it has run.

    With no position it is not run. The other launches'
    buffers are kept if they fit, so that their weights stay on the device.
    """
    device, whole = worker.device, LayerProgram(program)
    if not device.can_hold(device_bytes(program)):
        pieces = ((index - start, x) for x in distinct_pieces(program) for start in x.starts)
        index, whole = min((x for x in pieces if x[0] >= 0), key=lambda x: x[0])
    launch = whole.program.launches[index]
    alone = replace(whole.program, launches=(launch,), batches=(range(1),))
    try:
        executable = device.load(alone, allocate_state(device, [alone]))
    except DeviceError:
        raise
    except StudioError as error:
        yield error.args[0]
        return
    yield ""
    if position is not None:
        executable.run(whole.arrays(BufferKind.INPUT), position)
        yield ""
