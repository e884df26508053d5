"""The device's own process. wgpu can abort, and here that ends nothing but the current job."""

import os
import pickle
import signal
import sys
import threading
import traceback
from queue import SimpleQueue
from typing import IO

from rlx_studio.errors import StudioError
from rlx_studio.lab.bench import Bench

Requests = SimpleQueue[tuple[int, bytes]]


def serve(incoming: IO[bytes], outgoing: IO[bytes]) -> None:
    bench, requests = Bench(*pickle.load(incoming)), Requests()
    threading.Thread(target=_receive, args=[incoming, requests], daemon=True).start()

    def reply(ticket: int, message: object) -> None:
        outgoing.write(pickle.dumps((ticket, message)))
        outgoing.flush()

    while True:
        ticket, request = requests.get()
        try:
            job, arguments = pickle.loads(request)
            for item in job(bench, *arguments):
                if item is not None:
                    reply(ticket, item)
                if not requests.empty():
                    break
        except StudioError as error:
            reply(ticket, error)
        except MemoryError:
            reply(ticket, StudioError("the machine ran out of memory"))
        except Exception:
            reply(ticket, RuntimeError(f"in the device's process:\n{traceback.format_exc()}"))
        reply(ticket, None)


def _receive(incoming: IO[bytes], requests: Requests) -> None:
    try:
        while True:
            requests.put(pickle.load(incoming))
    finally:
        os._exit(0)  # The parent has gone, so leave at once, even in the middle of a job.


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    channel = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    serve(sys.stdin.buffer, channel)
