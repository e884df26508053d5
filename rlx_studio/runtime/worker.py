"""The worker: the device's own process. If wgpu aborts here, only the current job ends."""

import os
import pickle
import signal
import sys
import threading
import traceback
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import IO

from rlx_studio.errors import DeviceError, StudioError, machine_fault
from rlx_studio.process.gc_settings import tune_interpreter
from rlx_studio.process.lifeline import end_with

NICENESS_VARIABLE = "RLX_STUDIO_NICENESS"
_NICEST = 19

Requests = SimpleQueue[tuple[int, bytes]]


def serve(incoming: IO[bytes], outgoing: IO[bytes]) -> None:
    def reply(ticket: int, message: object) -> None:
        outgoing.write(pickle.dumps((ticket, message)))
        outgoing.flush()

    pickle.dump(os.getpid(), outgoing)
    outgoing.flush()
    backend, adapter, niceness = pickle.load(incoming)
    _give_way(niceness)
    from rlx_studio.runtime.worker_state import (
        WorkerState,  # Slow, and it starts threads, so all that comes first.
    )

    state, requests = WorkerState(backend, adapter), Requests()
    threading.Thread(target=_receive, args=[incoming, requests], daemon=True).start()
    while True:
        ticket, request = requests.get()
        try:
            job, arguments = pickle.loads(request)
            for item in state.work(job, *arguments):
                if item is not None:
                    reply(ticket, item)
                if not requests.empty():
                    break
        except Exception as error:
            reply(ticket, _for_the_parent(error))
        reply(ticket, None)


def _for_the_parent(error: Exception) -> Exception:
    if isinstance(error, StudioError):
        return error
    if cause := machine_fault(error):
        return DeviceError(cause)
    return RuntimeError(f"in the device's process:\n{traceback.format_exc()}")


def _receive(incoming: IO[bytes], requests: Requests) -> None:
    try:
        while True:
            requests.put(pickle.load(incoming))
    except EOFError:
        os._exit(0)  # The parent has gone, so leave at once, even in the middle of a job.
    except BaseException as error:
        print(repr(error), file=sys.stderr, flush=True)
    finally:
        os._exit(1)


def _volunteer_for_the_oom_killer() -> None:
    """Better this process than the one that holds the user's edits."""
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("500")


def _give_way(niceness: int) -> None:
    """Before the driver starts its threads, which inherit the priority."""
    with suppress(AttributeError, OSError, ValueError):  # Only Linux has both calls.
        if os.nice(int(os.environ.get(NICENESS_VARIABLE) or niceness)) >= _NICEST:
            # Even the nicest thread finishes its time slice, while one that has woken waits.
            os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    end_with(int(sys.argv[1]))
    _volunteer_for_the_oom_killer()
    tune_interpreter()
    channel = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    serve(sys.stdin.buffer, channel)
