"""Jobs that go wrong, for a worker to import; and watching processes end."""

import ctypes
import os
import sys
import time

import numpy as np
import psutil


def pid(worker):
    yield os.getpid()


def abort(worker):
    print("thread 'main' panicked: out of luck", file=sys.stderr, flush=True)
    yield os.abort()


def exhaust_memory(worker):
    yield np.zeros(1 << 60, np.uint8)


def deadlock(worker):
    """It holds the GIL, so that none of the worker's own threads can help."""
    yield os.getpid()
    ctypes.PyDLL(None).pause()


def spin(worker, seconds):
    yield os.getpid()
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        pass
    yield "done"


def lose_the_device(worker):
    yield worker.device._device.destroy()


def fatal_launch(worker, *_):
    yield ""
    os.abort()


def until(holds):
    deadline = time.monotonic() + 60
    while not (found := holds()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def has_ended(process_id):
    try:
        return psutil.Process(process_id).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
