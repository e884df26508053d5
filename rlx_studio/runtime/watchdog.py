"""The watchdog, which tells a worker that has hung from one that is slow."""

import math
import os
from typing import NamedTuple

from rlx_studio.errors import StudioError

HANG_TIMEOUT_VARIABLE = "RLX_STUDIO_HANG_TIMEOUT"
_OLDER_VARIABLE = "RLX_STUDIO_PATIENCE"
HANG_TIMEOUT_S = 30
_LOOKS = 30
"""In one timeout. Looks are counted and the clock is not, so a suspended machine has not hung."""

_IDLE = 0.003
"""The share of a core that a driver's own threads may use while the job does nothing."""


class Signs(NamedTuple):
    jobs: int
    """Running or waiting."""
    replies: int
    cpu_seconds: float


class HangDetector:
    """A job may take any time, so long as it is doing something and is in no other's way."""

    def __init__(self) -> None:
        self._timeout = hang_timeout()
        self.interval = min(self._timeout / _LOOKS, 1)
        self._last_active = Signs(0, 0, 0)
        self._idle = self._blocking = 0.0

    def look(self, now: Signs) -> str | None:
        """Call this every `interval` seconds. It answers with the symptom, once there is one."""
        before = self._last_active
        silent = now.jobs and now.replies == before.replies
        self._blocking = self._blocking + self.interval if silent and now.jobs > 1 else 0
        if silent and now.cpu_seconds - before.cpu_seconds <= _IDLE * self._timeout:
            self._idle += self.interval
        else:
            self._last_active, self._idle = now, 0
        if self._idle >= self._timeout:
            return f"did nothing for {self._timeout:g} s"
        if self._blocking >= 2 * self._timeout:
            return f"kept a newer request waiting for {2 * self._timeout:g} s"
        return None


def hang_timeout() -> float:
    name = HANG_TIMEOUT_VARIABLE if os.environ.get(HANG_TIMEOUT_VARIABLE) else _OLDER_VARIABLE
    given = os.environ.get(name) or HANG_TIMEOUT_S
    try:
        seconds = float(given)
    except ValueError:
        seconds = math.nan
    if not seconds > 0:
        raise StudioError(f"{name} must be a number of seconds above 0, not {given!r}")
    return seconds
