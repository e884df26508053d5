"""Error types whose message is written for the user, and shown without a traceback."""

import errno
from collections.abc import Iterable
from difflib import get_close_matches

from rlx_studio.sanitise import plain


class StudioError(Exception):
    """Bad input, or something that this machine lacks. The command line exits with 2."""

    def __str__(self) -> str:
        """One line of text, whatever the file that it quotes holds."""
        return plain(" ".join(super().__str__().splitlines()))


class CheckError(StudioError):
    """The input was fine, but a check that the user asked for failed. Exit status 1."""


class NoAdapterError(StudioError):
    """A backend has nothing to run on. The message says how to get an adapter."""


class DeviceError(StudioError):
    """The device or its process failed, whatever the input. The next job gets another."""


class AdapterLostError(DeviceError):
    """The cluster's node or actor that had the device is gone."""


_MACHINE_FAULTS = errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EMFILE, errno.EIO


def machine_fault(error: Exception) -> str | None:
    """The cause, if it is one that can strike anywhere and is no bug: memory, or the disk."""
    number = error.errno if isinstance(error, OSError) else None
    if isinstance(error, MemoryError) or number == errno.ENOMEM:
        return "the machine ran out of memory; try a smaller model, batch or sequence"
    if isinstance(error, OSError) and number in _MACHINE_FAULTS:
        return f"{error.filename or 'input or output failed'}: {error.strerror}"
    return None


def unknown(kind: str, name: str, known: Iterable[str]) -> StudioError:
    """The error for a name that is not among `known`, suggesting the nearest that is."""
    spellings = {option.lower(): option for option in known}
    if nearest := get_close_matches(name.lower(), spellings, n=1, cutoff=0.5):
        return StudioError(f"unknown {kind} {name!r}; did you mean {spellings[nearest[0]]!r}?")
    return StudioError(f"unknown {kind} {name!r}; choose from {', '.join(spellings.values())}")
