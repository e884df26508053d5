"""Every decision of the fusion driver."""

from collections.abc import Hashable
from typing import ClassVar

from rich.table import Column
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical

from rlx_studio.compiler.compilation import Compilation
from rlx_studio.compiler.fusion.decision import Status
from rlx_studio.tui.messages import Flipped
from rlx_studio.tui.note import Note
from rlx_studio.tui.rows import Row, Rows, stretch
from rlx_studio.tui.subject import Subject
from rlx_studio.views.decisions import Sites, describe_sites, fold_decisions, status_mark
from rlx_studio.views.dumps import fusion_totals
from rlx_studio.views.text import plain


class FusionTab(Vertical):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("space", "switch", "toggle here")]

    def __init__(self) -> None:
        super().__init__()
        self.list = Rows(Column(width=2), stretch(wrap=True))
        self.note = Note()
        self._sites: dict[Hashable, Sites] = {}

    def compose(self) -> ComposeResult:
        yield from (self.list, self.note)

    def show(self, compilation: Compilation) -> None:
        rows = [Row(entry, ("·", Text(plain(entry), "dim"))) for entry in compilation.log]
        self._sites = {(x.class_id, x.keys[0]): x for x in fold_decisions(compilation.decisions)}
        for key, sites in self._sites.items():
            subject = Subject.of_class(sites.class_id, sites.origin, sites.status is Status.FIRED)
            rows.append(Row(key, (status_mark(sites.status), describe_sites(sites)), subject))
        self.list.fill(rows)
        self.note.show(Text(fusion_totals(compilation)))

    def action_switch(self) -> None:
        if sites := self._sites.get(self.list.row and self.list.row.key):
            self.post_message(Flipped(sites.class_id, sites.keys))
