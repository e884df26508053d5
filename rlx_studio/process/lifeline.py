"""Keeping a helper process from outliving the one that started it."""

import ctypes
import os
import signal
import subprocess
import sys
from contextlib import suppress

import psutil

_PR_SET_PDEATHSIG = 1


def end_with(parent: int) -> None:
    """Have Linux kill this process, however stuck it is, once the thread that started it ends."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != parent:
            os._exit(0)


def kill_tree(child: subprocess.Popen[bytes]) -> None:
    """Its descendants too: in a Windows venv, `python.exe` only launches the real interpreter."""
    with suppress(psutil.Error):
        for each in psutil.Process(child.pid).children(True) if child.poll() is None else ():
            with suppress(psutil.Error):
                each.kill()
    child.kill()
