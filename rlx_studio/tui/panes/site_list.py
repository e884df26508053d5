"""The site list: all the fusion decisions in the Fusion dump tab, or some in a dialog."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import ClassVar

from rich.console import RenderableType
from rich.text import Text
from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.widget import Widget
from textual.widgets import Static

from rlx_studio.compiler.fusion.decision import Status
from rlx_studio.compiler.layers.folded import RepeatedDecision
from rlx_studio.tui.dialogs.base import Details, Dialog
from rlx_studio.tui.messages import Flipped, Remedied
from rlx_studio.tui.state.selection import Subject
from rlx_studio.tui.widgets.note import Note
from rlx_studio.tui.widgets.row_list import STRETCH, Cells, Column, Row, RowList
from rlx_studio.tui.widgets.stack import Stack
from rlx_studio.views.tables.decisions import (
    CURIOUS_FIRST,
    Sites,
    answer_first,
    describe_sites,
    fold_decisions,
    outcome_of,
    place_of,
    remedy_in_words,
    status_mark,
)
from rlx_studio.views.text import line

APPLY = Binding("A", "apply", "apply")
_AROUND_THE_LIST = 5
"""The lines of a heading and a note."""


def proposal(sites: Sites) -> Text:
    """Why a site did not fire, and the key that would change that."""
    text = outcome_of(sites)
    if sites.remedy:
        text = Text.assemble(text, "\n", (APPLY.key, "bold yellow"), " ")
        text.append(remedy_in_words(sites.remedy))
    return text


class SiteList(Stack):
    BINDINGS: ClassVar[list[BindingType]] = [
        APPLY,
        Binding("space", "switch", "toggle here"),
        Binding("f", "filter", "filter"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self.heading = Note(classes="heading")
        self.list = RowList(Column(2, "left"), STRETCH)
        self.note = Note()
        self._sites: dict[Hashable, Sites] = {}
        self._log: Sequence[str] = ()
        self._only: Status | None = None

    def compose(self) -> ComposeResult:
        yield from (self.heading, self.list, self.note)

    @property
    def current(self) -> Sites | None:
        return self._sites.get(self.list.row and self.list.row.key)

    def show(self, decisions: Sequence[RepeatedDecision], log: Sequence[str] = ()) -> None:
        folded = sorted(fold_decisions(decisions), key=lambda x: answer_first(x.status))
        self._sites = {(x.class_id, x.decisions[0].decision.site): x for x in folded}
        self._log = log
        self._fill()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "apply" or bool(self.current and self.current.remedy)

    def action_switch(self) -> None:
        if sites := self.current:
            self.post_message(Flipped(sites.class_id, sites.keys))

    def action_apply(self) -> None:
        if sites := self.current:
            self.post_message(Remedied(sites))

    @on(RowList.Chosen)
    def _in_full(self) -> None:
        if sites := self.current:
            self.app.push_screen(Details(sites.status.value, describe_sites(sites)))

    def action_filter(self) -> None:
        filters = [None, *self._counts()]
        self._only = filters[(filters.index(self._only) + 1) % len(filters)]
        self._fill()

    def _counts(self) -> dict[Status, int]:
        counts = dict.fromkeys(CURIOUS_FIRST, 0)
        for sites in self._sites.values():
            counts[sites.status] += sites.repeats
        return {status: count for status, count in counts.items() if count}

    def _fill(self) -> None:
        counts = self._counts()
        self._only = self._only if self._only in counts else None
        tallies = (
            Text(f"{count:,} {status}", "bold reverse" if status is self._only else "")
            for status, count in sorted(counts.items(), key=lambda x: answer_first(x[0]))
        )
        self.heading.show(line(" ") + (Text(" · ").join(tallies) or "No class has a site here."))
        rows = [Row(x, (Text("·"), line(x, "dim"))) for x in self._log if not self._only]
        rows += [_row(key, x) for key, x in self._sites.items() if self._only in (None, x.status)]
        self.list.fill(rows)
        self._explain()

    @on(RowList.Moved)
    def _explain(self) -> None:
        key = self.list.row.key if self.list.row else ""
        self.note.show(proposal(self.current) if self.current else Text(str(key)))
        self.refresh_bindings()


def _row(key: Hashable, sites: Sites) -> Row:
    subject = Subject.of_class(sites.class_id, sites.origin, sites.status is Status.FIRED)
    speaks_for_itself = sites.status in (Status.FIRED, Status.OFF)
    return Row(
        key, partial(_cells, sites), subject, None if speaks_for_itself else outcome_of(sites)
    )


def _cells(sites: Sites) -> Cells:
    place = place_of(sites)
    place.stylize("dim" if sites.status is Status.OFF else "")
    return status_mark(sites.status), place


class SitesDialog(Dialog[Flipped | Remedied]):
    """Facts, over the sites that they concern. It answers with the edit that was asked for."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("q", "dismiss(None)"),
        Binding("pageup", "page_the_facts(-1)", priority=True),
        Binding("pagedown", "page_the_facts(1)", priority=True),
    ]

    def __init__(
        self, title: str, facts: RenderableType, decisions: Sequence[RepeatedDecision]
    ) -> None:
        self.sites, self._decisions = SiteList(), decisions
        self._facts = VerticalScroll(Static(facts), classes="facts", can_focus=not decisions)
        keys = "pgup pgdn · esc close"
        if decisions:
            super().__init__(
                title, f"space toggle here · f filter · {keys}", self._facts, self.sites
            )
        else:
            super().__init__(title, keys, self._facts)

    def action_page_the_facts(self, by: int) -> None:
        self._facts.scroll_relative(y=by * (self._facts.size.height - 1), animate=False)

    def open_for(self, asker: Widget) -> None:
        def answered(edit: Flipped | Remedied | None) -> None:
            if edit:
                asker.post_message(edit)

        asker.app.push_screen(self, answered)

    def on_mount(self) -> None:
        if self._decisions:
            self.sites.show(self._decisions)
            self.sites.styles.max_height = self.sites.list.virtual_size.height + _AROUND_THE_LIST

    @on(Flipped)
    @on(Remedied)
    def _answer(self, event: Flipped | Remedied) -> None:
        event.stop()
        self.dismiss(replace(event))
