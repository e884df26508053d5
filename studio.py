#!/usr/bin/env python3
"""Run RLX Studio from a fresh clone, with nothing installed but Python.

    python3 studio.py [ARGS]         install into .venv if need be, then run `rlx-studio ARGS`
    python3 studio.py test [ARGS]    the same with the development tools, then run `pytest ARGS`

Set-up writes only to standard error, so `--json` can be piped. This file keeps to what
Python 3.6 can load, so that an old interpreter gets as far as being told so.
"""

import hashlib
import importlib.util
import os
import subprocess
import sys
import venv
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Iterator, NoReturn  # noqa: UP035

OLDEST_PYTHON = (3, 11)
WINDOWS = os.name == "nt"

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if WINDOWS else "bin/python")
INSTALLED = VENV / "rlx-studio-installed.txt"
WITH_TOOLS = ".[dev]"


def say(message: str) -> None:
    print(f"studio.py: {message}", file=sys.stderr, flush=True)


def fail(message: str) -> NoReturn:
    say(message)
    sys.exit(2)


def module(*arguments: str) -> "list[str]":
    """A command that runs a module of the environment, never one from the working directory."""
    return [str(PYTHON), "-P", "-m", *arguments]


def succeeds(command: "list[str]") -> bool:
    return subprocess.call(command, cwd=ROOT, stdin=subprocess.DEVNULL, stdout=sys.stderr) == 0


def create_environment() -> None:
    if sys.version_info < OLDEST_PYTHON:
        oldest = ".".join(map(str, OLDEST_PYTHON))
        fail(f"Python {oldest} or later is needed, and this is {sys.version.split()[0]}")
    if importlib.util.find_spec("ensurepip") is None:
        fail(
            "this Python lacks ensurepip, so it cannot make an environment. On Debian and Ubuntu"
            " it is in the package python3-venv; Python from python.org, conda or uv includes it"
        )
    say(f"creating {VENV}")
    try:
        venv.create(VENV, symlinks=not WINDOWS, with_pip=True)
        INSTALLED.unlink(missing_ok=True)
    except (OSError, subprocess.CalledProcessError, KeyboardInterrupt) as error:
        with suppress(OSError):
            PYTHON.unlink()  # Or the next run would take half an environment for a whole one.
        if isinstance(error, KeyboardInterrupt):
            raise
        fail(f"cannot create {VENV}: {error}")


def install(requirement: str) -> None:
    """Install the project, unless this pyproject.toml was installed from this folder already."""
    digest = hashlib.sha256(bytes(ROOT) + (ROOT / "pyproject.toml").read_bytes()).hexdigest()
    installed = INSTALLED.read_text().strip() if INSTALLED.exists() else ""
    if installed in (f"{digest} {requirement}", f"{digest} {WITH_TOOLS}"):
        return
    say("installing RLX Studio and what it needs")
    if not succeeds(
        module("pip", "install", "-q", "--disable-pip-version-check", "-e", requirement)
    ):
        fail(f"the install failed, as shown above. To start afresh, delete {VENV}")
    INSTALLED.write_text(f"{digest} {requirement}\n")


@contextmanager
def one_at_a_time() -> Iterator[None]:
    """Two first runs at once would install over each other."""
    with Path(__file__).open("rb") as script:
        with suppress(ImportError, OSError):
            import fcntl

            fcntl.flock(script, fcntl.LOCK_EX)
        yield


def become(command: "list[str]") -> NoReturn:
    if WINDOWS:
        sys.exit(subprocess.call(command))
    os.execv(command[0], command)


def main(arguments: "list[str]") -> NoReturn:
    testing = arguments[:1] == ["test"]
    with one_at_a_time():
        if not PYTHON.exists():
            create_environment()
        install(WITH_TOOLS if testing else ".")
        # Without an adapter there is still the NumPy backend, and the tests say what is missing.
        succeeds(module("rlx_studio", "doctor", "--install", "--quiet"))
    if testing:
        os.chdir(ROOT)
        become(module("pytest", "-n", "2", *arguments[1:]))
    become(module("rlx_studio", *arguments))


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except KeyboardInterrupt:
        sys.exit(130)
