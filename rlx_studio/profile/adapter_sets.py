"""Adapter sets: the part of a profile that can be kept for each kind of adapter."""

from typing import NamedTuple

from rlx_studio.ir.target import Schedule
from rlx_studio.profile.evidence import Evidence
from rlx_studio.profile.switches import Switch

ANY_ADAPTER = ""
"""The kind of the set directly under `[studio]`, which serves every adapter that has none."""


class AdapterSet(NamedTuple):
    switches: tuple[tuple[Switch, bool], ...] = ()
    schedules: tuple[tuple[str, Schedule], ...] = ()
    evidence: Evidence | None = None
