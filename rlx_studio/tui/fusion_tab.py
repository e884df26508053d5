"""Every decision of the fusion driver."""

from rich.table import Column
from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Vertical

from rlx_studio.compiler.compilation import Compilation
from rlx_studio.compiler.fusion.decision import Status
from rlx_studio.tui.note import Note
from rlx_studio.tui.rows import Row, Rows, stretch
from rlx_studio.tui.subject import Subject
from rlx_studio.views.decisions import describe_sites, fold_decisions, status_mark
from rlx_studio.views.dumps import fusion_totals
from rlx_studio.views.text import plain


class FusionTab(Vertical):
    def __init__(self) -> None:
        super().__init__()
        self.list = Rows(Column(width=2), stretch(wrap=True))
        self.note = Note()

    def compose(self) -> ComposeResult:
        yield from (self.list, self.note)

    def show(self, compilation: Compilation) -> None:
        rows = [Row(entry, ("·", Text(plain(entry), "dim"))) for entry in compilation.log]
        for sites in fold_decisions(compilation.decisions):
            subject = Subject.of_class(sites.class_id, sites.origin, sites.status is Status.FIRED)
            cells = status_mark(sites.status), describe_sites(sites)
            rows.append(Row((sites.class_id, sites.site), cells, subject))
        self.list.fill(rows)
        self.note.show(Text(fusion_totals(compilation)))
