"""The profile history: the current profile, undo and redo, the baseline, and what is exported."""

from collections import defaultdict, deque
from pathlib import Path
from typing import NamedTuple

from rlx_studio.files import FileVersion
from rlx_studio.lab.measurement import Measurement
from rlx_studio.profile.compile_profile import CompileProfile

REMEMBERED = 500
"""Steps of undo, and rows of the history. The starting profile is always one of the rows."""


class Configuration(NamedTuple):
    profile: CompileProfile
    name: str
    """The preset or file that it started from."""
    original: CompileProfile
    """What that preset or file holds."""

    @classmethod
    def named(cls, name: str, profile: CompileProfile) -> "Configuration":
        return cls(profile, name, profile)

    @property
    def title(self) -> str:
        return self.name if self.profile == self.original else f"{self.name}*"


class ProfileHistory:
    def __init__(self, start: Configuration) -> None:
        self.current = start
        self.previous: CompileProfile | None = None
        self.pinned: CompileProfile | None = None
        self.tried = {start.profile: start}
        self.step_ms: dict[CompileProfile, float] = {}
        """The last settled step time of each that was tried."""
        self._undoable = deque[Configuration](maxlen=REMEMBERED)
        self._redoable: list[Configuration] = []
        self._homes = defaultdict[CompileProfile, set[FileVersion | None]](set)
        """The files that each was read from or written to. None is for a preset, which lasts."""
        self._homes[start.profile].add(start.profile.file)

    @property
    def profile(self) -> CompileProfile:
        return self.current.profile

    @property
    def baseline(self) -> CompileProfile | None:
        """What the current profile's time is compared with."""
        baseline = self.pinned or self.previous
        return None if baseline == self.profile else baseline

    @property
    def unexported(self) -> bool:
        """Whether leaving would lose the profile. A file keeps it only until it is overwritten."""
        return not any(x is None or x.is_current for x in self._homes.get(self.profile, ()))

    @property
    def can_undo(self) -> bool:
        return bool(self._undoable)

    @property
    def can_redo(self) -> bool:
        return bool(self._redoable)

    def change(self, profile: CompileProfile, preset: str | None = None) -> None:
        edited = self.current._replace(profile=profile)
        if preset:
            self._homes[profile].add(profile.file)
        self.go_to(Configuration.named(preset, profile) if preset else edited)

    def go_to(self, configuration: Configuration) -> None:
        self._undoable.append(self.current)
        self._redoable.clear()
        self._move_to(configuration)

    def undo(self) -> None:
        self._redoable.append(self.current)
        self._move_to(self._undoable.pop())

    def redo(self) -> None:
        self._undoable.append(self.current)
        self._move_to(self._redoable.pop())

    def record(self, profile: CompileProfile, measurement: Measurement) -> None:
        if measurement.wrong:
            self.step_ms.pop(profile, None)
        elif not (measurement.provisional or measurement.estimated):
            self.step_ms[profile] = measurement.step_ms

    def forget_times(self) -> None:
        self.step_ms.clear()

    def forget_previous(self) -> None:
        self.previous = None

    def remember(self, configuration: Configuration) -> None:
        """List it among those that were tried, without going to it."""
        self.tried[configuration.profile] = configuration

    def toggle_pin(self) -> None:
        self.pinned = None if self.pinned == self.profile else self.profile

    def mark_exported(self, path: Path) -> None:
        def relabelled(x: Configuration) -> Configuration:
            return x._replace(original=self.profile) if x.name == path.name else x

        self._homes[self.profile].add(FileVersion.of(path))
        self.current = Configuration.named(path.name, self.profile)
        self._undoable = deque(map(relabelled, self._undoable), REMEMBERED)
        self._redoable = list(map(relabelled, self._redoable))
        self.tried = {profile: relabelled(x) for profile, x in self.tried.items()}

    def _move_to(self, configuration: Configuration) -> None:
        self.previous, self.current = self.profile, configuration
        self.tried.setdefault(configuration.profile, configuration)
        if len(self.tried) > REMEMBERED:
            oldest = next(x for x in list(self.tried)[1:] if x not in (self.pinned, self.profile))
            del self.tried[oldest]
            self.step_ms.pop(oldest, None)
