"""The history dialog: the profiles that were tried, to go back to."""

from rich.table import Column, Table
from rich.text import Text

from rlx_studio.lab.profile_history import Configuration, ProfileHistory
from rlx_studio.profile.compile_profile import CompileProfile
from rlx_studio.sanitise import plain
from rlx_studio.tui.dialogs.base import Choose
from rlx_studio.views.tables.switches import changes
from rlx_studio.views.tables.timing import milliseconds
from rlx_studio.views.text import line

_NOTE = "Each step was timed on its own. To compare two, pin one with b and go to the other."


def history_dialog(history: ProfileHistory) -> Choose[CompileProfile]:
    rows = {x: _row(tried, history.step_ms.get(x)) for x, tried in history.tried.items()}
    return Choose("History", rows, history.profile, Text(_NOTE, "dim"))


def _row(tried: Configuration, step_ms: float | None) -> Table:
    edited = plain(", ".join(changes(tried.original, tried.profile)))
    time = line("not timed", "dim") if step_ms is None else line(milliseconds(step_ms))
    title = Text.assemble((plain(tried.name), "bold"), " ", edited)
    row = Table.grid(Column(ratio=1), Column(width=11, justify="right"), expand=True)
    row.add_row(title, time)
    return row
