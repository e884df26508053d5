"""The profiles that the user has been through."""

from typing import NamedTuple

from rlx_studio.profile.compile_profile import CompileProfile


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
        return self.name + "*" * (self.profile != self.original)


class Edits:
    def __init__(self, start: Configuration) -> None:
        self.current = start
        self.previous: CompileProfile | None = None
        self.pinned: CompileProfile | None = None
        self._undoable: list[Configuration] = []
        self._on_disk = {start.profile}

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
        return self.profile != self.current.original and self.profile not in self._on_disk

    @property
    def can_undo(self) -> bool:
        return bool(self._undoable)

    def change(self, profile: CompileProfile, preset: str | None = None) -> None:
        self._undoable.append(self.current)
        edited = self.current._replace(profile=profile)
        self._move_to(Configuration.named(preset, profile) if preset else edited)

    def undo(self) -> None:
        self._move_to(self._undoable.pop())

    def toggle_pin(self) -> None:
        self.pinned = None if self.pinned == self.profile else self.profile

    def mark_exported(self, name: str) -> None:
        self._on_disk.add(self.profile)
        self.current = Configuration.named(name, self.profile)

    def _move_to(self, configuration: Configuration) -> None:
        self.previous, self.current = self.profile, configuration
