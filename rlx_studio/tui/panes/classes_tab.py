"""The Classes tab: a switch for each fusion class, with how many of its sites fired."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import filterfalse
from typing import ClassVar

from rich.text import Text
from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import Input

from rlx_studio.compiler.compilation import Compilation
from rlx_studio.compiler.fusion.decision import Decision, Remedy, Status
from rlx_studio.compiler.layers.folded import RepeatedDecision
from rlx_studio.lab.studies.ablation import Ablation, ClassGain
from rlx_studio.profile.compile_profile import CompileProfile
from rlx_studio.profile.registry import CLASSES, FusionClass, letters
from rlx_studio.tui.messages import Considered, ExemplarWanted, Flipped, Remedied
from rlx_studio.tui.panes.site_list import APPLY, SitesDialog, proposal
from rlx_studio.tui.state.selection import Subject
from rlx_studio.tui.widgets.note import Note
from rlx_studio.tui.widgets.row_list import STRETCH, Cells, Column, Row, RowList
from rlx_studio.tui.widgets.search_bar import SearchBar
from rlx_studio.tui.widgets.stack import Stack
from rlx_studio.views.studies.ablation import gain_of
from rlx_studio.views.tables.classes import describe_class, exceptions, gain_in_brief
from rlx_studio.views.tables.decisions import (
    CURIOUS_FIRST,
    Sites,
    caveats,
    count_statuses,
    fold_decisions,
    hindrance,
)
from rlx_studio.views.text import line

_NO_SITE = "no site here"
_COLUMNS = STRETCH, Column(2), Column(7)
_CAVEAT_MARKS = {"substitute": "†", "lossy": "≈"}
_SWITCH_WIDTH = len("▸ [x]")
_LEGEND = """\
Key to the list
m/n  fired at m of its n sites
†    a substitute   ≈  lossy
*    switched by site or phase
+g%  its gain on the step
=    no measurable gain"""


class ClassesTab(Stack):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("space", "switch", "toggle"),
        APPLY,
        Binding("p", "switch_in_phase", show=False),
        Binding("x", "exemplar", "exemplar"),
        Binding("escape", "end_search", "clear search"),
    ]

    def __init__(self, profile: CompileProfile, phase: str) -> None:
        super().__init__()
        self.list = RowList(*_COLUMNS, follows=False, has_control_at=self._is_on_a_switch)
        self.search = SearchBar("name, group or meaning", self.list)
        self.note = Note()
        self._profile, self.phase = profile, phase
        self._compilation: Compilation | None = None
        self._sites: dict[str, list[RepeatedDecision]] = defaultdict(list)
        self._subjects: dict[str, Subject] = {}
        self._ablation: Ablation | None = None
        self._gains: dict[str, ClassGain] = {}
        self._gains_are_stale = False
        self._hindered: Sites | None = None
        """Of the class under the cursor, a site that something other than its switch held back."""
        self._folded = {(_NO_SITE,), *((_NO_SITE, entry.group) for entry in CLASSES)}

    def compose(self) -> ComposeResult:
        yield from (self.search, self.list, self.note)

    def on_mount(self) -> None:
        self._fill()

    @property
    def entry(self) -> FusionClass | None:
        key = self.list.row and self.list.row.key
        return key if isinstance(key, FusionClass) else None

    def show(self, profile: CompileProfile, compilation: Compilation | None) -> None:
        if profile is self._profile and compilation is self._compilation:
            return
        if compilation is not self._compilation:
            self._sites.clear()
            self._subjects.clear()
            for each in compilation.folded.repeated_decisions if compilation else ():
                self._sites[each.decision.class_id].append(each)
        self._profile, self._compilation = profile, compilation
        self._fill()

    def show_gains(self, ablation: Ablation | None, stale: bool) -> None:
        if ablation is self._ablation and (ablation is None or stale == self._gains_are_stale):
            return
        self._ablation, self._gains_are_stale = ablation, stale
        self._gains = {row.class_id: row for row in ablation.classes} if ablation else {}
        self.list.set_columns((*_COLUMNS, Column(7)) if ablation else _COLUMNS)
        self._fill()

    def go_to(self, entry: FusionClass) -> None:
        self.list.go_to([row.key for row in self.list.rows].index(entry))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        ready = {
            "end_search": self.search.display,
            "exemplar": self.entry,
            "apply": self._hindered and self._hindered.remedy,
        }
        return bool(ready.get(action, True))

    def action_end_search(self) -> None:
        """The class under the cursor stays in sight."""
        if self.entry and self._is_idle(self.entry):
            self._folded -= {(_NO_SITE,), (_NO_SITE, self.entry.group)}
        self.search.end()
        self.list.announce()

    @on(RowList.Operated)
    def action_switch(self) -> None:
        match self.list.row and self.list.row.key:
            case FusionClass(id=class_id):
                self.post_message(Flipped(class_id))
            case tuple(path):
                self._folded ^= {path}
                self._fill()

    def action_switch_in_phase(self) -> None:
        if self.entry:
            self.post_message(Flipped(self.entry.id, this_phase_only=True))

    def action_apply(self) -> None:
        if self._hindered:
            self.post_message(Remedied(self._hindered))

    def action_exemplar(self) -> None:
        if self.entry:
            self.post_message(ExemplarWanted(self.entry.id))

    @on(Input.Submitted)
    def _announce(self) -> None:
        self.list.announce()

    @on(RowList.Chosen)
    def _open(self) -> None:
        if entry := self.entry:
            dialog = SitesDialog(entry.group, self._describe(entry), self._sites[entry.id])
            dialog.open_for(self)
        else:
            self.action_switch()

    def _is_on_a_switch(self, x: int) -> bool:
        return x < _SWITCH_WIDTH or not self.entry

    @on(Input.Changed)
    def _fill(self) -> None:
        if wanted := self.search.value:
            found, idle = _matching(wanted), []
        else:
            found = list(filterfalse(self._is_idle, CLASSES))
            idle = list(filter(self._is_idle, CLASSES))
        rows = list(self._groups((), found))
        if idle:
            rows += self._section((_NO_SITE,), len(idle), self._groups((_NO_SITE,), idle))
        self.list.fill(rows or [Row(None, [line("no class matches", "dim")])])
        self._explain()

    def _groups(self, within: tuple[str, ...], entries: Iterable[FusionClass]) -> Iterator[Row]:
        groups: dict[str, list[FusionClass]] = {entry.group: [] for entry in CLASSES}
        for entry in entries:
            groups[entry.group].append(entry)
        for group, members in groups.items():
            if members:
                yield from self._section((*within, group), len(members), map(self._row, members))

    def _section(self, path: tuple[str, ...], count: int, rows: Iterable[Row]) -> list[Row]:
        closed = path in self._folded and not self.search.value
        heading = f"+ {path[-1]} ({count})" if closed else f"− {path[-1]}"
        cells = [line(" " * (len(path) - 1) + heading, "bold blue")]
        return [Row(None if self.search.value else path, cells), *(() if closed else rows)]

    def _is_idle(self, entry: FusionClass) -> bool:
        """A class that the user has switched stays in sight, even with no site."""
        untouched = self._profile.is_on(entry.id, self.phase) == entry.default
        return self._compilation is not None and not self._sites[entry.id] and untouched

    def _row(self, entry: FusionClass) -> Row:
        if entry.id not in self._subjects:
            sites = self._sites[entry.id]
            origin = frozenset[int]().union(*(site.origin for site in sites))
            fired = count_statuses(sites)[Status.FIRED] > 0
            self._subjects[entry.id] = Subject.of_class(entry.id, origin, fired)
        subject = self._subjects[entry.id]
        idle = not subject.classes and self._profile.is_on(entry.id, self.phase)
        hindered = self._first_hindered(entry) if idle else None
        why = hindered and line("   ").append(hindrance(hindered))
        return Row(entry, partial(self._cells, entry), subject, why)

    def _first_hindered(self, entry: FusionClass) -> Sites | None:
        hindered = (x for x in self._sites[entry.id] if _is_hindered(x.decision))
        first = sorted(hindered, key=lambda x: CURIOUS_FIRST.index(x.decision.status))[:1]
        return next(iter(fold_decisions(first)), None)

    def _cells(self, entry: FusionClass) -> Cells:
        is_on, sites = self._profile.is_on(entry.id, self.phase), self._sites[entry.id]
        counts = count_statuses(sites)
        fired, total = counts[Status.FIRED], counts.total()
        box = f"[{'x' if is_on else ' '}]{'*' if exceptions(entry, self._profile) else ' '}"
        name = line(f" {box}{entry.name}", "" if is_on else "dim")
        marks = line("".join(_CAVEAT_MARKS[word] for word in caveats(entry)), "yellow")
        if sites:
            refused = counts[Status.DECLINED] or counts[Status.BLOCKED] or counts[Status.MISSED]
            current = self._compilation and self._compilation.profile == self._profile
            style = "yellow" if refused else "green" if fired else "dim"
            part = f"{fired}/{total}" if total < 1000 else f"{100 * fired // total}%"
            tally = line(part, style if current else "dim")
        else:
            tally = line("" if self._compilation is None else "none", "dim")
        gain = gain_in_brief(self._gains.get(entry.id))
        gain.stylize("dim strike" if self._gains_are_stale else "")
        return name, marks, tally, gain

    def _gain(self, entry: FusionClass) -> Text | None:
        whose = ", with another profile" if self._gains_are_stale else ""
        row = self._gains.get(entry.id)
        return Text.assemble(gain_of(row), (whose, "dim")) if row else None

    def _describe(self, entry: FusionClass) -> Text:
        text = describe_class(entry, self._profile, self._sites[entry.id], self._gain(entry))
        if self._compilation and not self._sites[entry.id]:
            text.append("\nNo site here: x opens a graph that has one.", "dim")
        return text

    @on(RowList.Moved)
    def _explain(self) -> None:
        self._hindered = self._first_hindered(self.entry) if self.entry else None
        note = self._describe(self.entry) if self.entry else Text(_LEGEND, "dim")
        if self._hindered:
            title, *rest = note.split()
            note = Text("\n").join((title, proposal(self._hindered), *rest))
        self.note.show(note)
        if self.entry:
            self.post_message(Considered(self.entry.id))
        self.refresh_bindings()


def _is_hindered(decision: Decision) -> bool:
    return bool(decision.reason) and decision.remedy != Remedy(on=(decision.class_id,))


def _matching(search: str) -> list[FusionClass]:
    """By name if any class has such a name; failing that, by group, caveat or meaning."""
    wanted = letters(search.strip())
    named = {x.id for x in CLASSES for name in (x.name, *x.aliases) if wanted in letters(name)}
    if named:
        return [x for x in CLASSES if x.id in named or wanted == x.group]
    return [x for x in CLASSES if wanted in letters(" ".join((x.group, *caveats(x), x.meaning)))]
