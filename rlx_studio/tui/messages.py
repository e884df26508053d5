"""What the panes ask of the app."""

from collections.abc import Callable
from dataclasses import dataclass

from textual.message import Message

from rlx_studio.profile.compile_profile import CompileProfile
from rlx_studio.tui.subject import Subject


@dataclass
class Selected(Message):
    subject: Subject


@dataclass
class Edited(Message):
    edit: Callable[[CompileProfile], CompileProfile]
    """A function, so that quick edits each build on the one before."""
    preset: str | None = None
