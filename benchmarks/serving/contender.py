"""A contender: one engine on one workload, in a process of its own.

All of them prepare side by side. Each then waits for its turn, so that it is timed alone.
"""

import multiprocessing
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import NamedTuple

import psutil

from rlx_studio.ir.types import Array
from rlx_studio.lab.numerics.error_metric import array_error

SECONDS = 1.2
"""Of sustained steps, for one time."""


class Profile(NamedTuple):
    device_ms: float
    launches: int
    longest: list[tuple[str, float]]
    """The kernels that take the most time, with their shares of it."""


class Result(NamedTuple):
    ms: float
    error: float | None = None
    """Of the output of the step that was timed, if the engine gives that out."""
    profile: Profile | None = None


Timing = Callable[[], Result]


class NoTimeError(Exception):
    """One contender gives no time. The others go on."""


class Contender:
    def __init__(self, prepare: Callable[..., Timing | None], *arguments: object) -> None:
        self._pipe, theirs = multiprocessing.Pipe()
        context = multiprocessing.get_context("spawn")
        self._process = context.Process(target=_serve, args=(theirs, prepare, arguments))
        self._process.start()

    def await_ready(self, deadline: float) -> None:
        self._receive(deadline - time.monotonic())

    def time(self, seconds: float) -> Result:
        self._pipe.send("go")
        return self._receive(seconds)

    def end(self) -> None:
        """With the programs that it has started."""
        if self._process.is_alive():
            for child in psutil.Process(self._process.pid).children(recursive=True):
                child.kill()
            self._process.kill()
        self._process.join()

    def _receive(self, seconds: float) -> Result:
        try:
            reply = self._pipe.recv() if self._pipe.poll(max(seconds, 0)) else "it took too long"
        except EOFError:
            reply = "its process ended"
        if isinstance(reply, str):
            self.end()
            raise NoTimeError(reply)
        return Result(*reply)


def _serve(pipe: Connection, prepare: Callable[..., Timing], arguments: tuple[object, ...]) -> None:
    try:
        timing = prepare(*arguments)
        pipe.send(Result(0))
        pipe.recv()
        pipe.send(timing())
    except NoTimeError as failure:
        pipe.send(str(failure))
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        pipe.send(traceback.format_exception_only(error)[0].splitlines()[0])


def checked_error(got: Array, expected: Array, bound: float) -> float:
    if not (error := array_error(got.reshape(expected.shape), expected)) <= bound:
        raise NoTimeError(f"its output has an error of {error:.2g}, and may have {bound:.0e}")
    return error
