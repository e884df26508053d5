"""The messages by which the panes ask for a selection, an edit or an exemplar."""

from collections.abc import Callable
from dataclasses import dataclass

from textual.message import Message

from rlx_studio.profile.compile_profile import CompileProfile
from rlx_studio.tui.state.selection import Subject
from rlx_studio.views.tables.decisions import Sites


@dataclass
class Selected(Message):
    subject: Subject


@dataclass
class Edited(Message):
    edit: Callable[[CompileProfile], CompileProfile]
    """A function, so that quick edits each build on the one before."""
    preset: str | None = None


@dataclass
class Flipped(Message):
    """Asks for a class's switch to be flipped: as a whole, or only at some sites or in a phase."""

    class_id: str
    sites: tuple[str, ...] = ()
    this_phase_only: bool = False


@dataclass
class Considered(Message):
    """The cursor has come to a class's switch, which may be flipped next."""

    class_id: str


@dataclass
class Remedied(Message):
    """Asks for the change that these sites' reason proposes."""

    sites: Sites


@dataclass
class ExemplarWanted(Message):
    class_id: str
