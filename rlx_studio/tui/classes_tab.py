"""A switch for each fusion class, with how many of its sites fired."""

from collections import defaultdict
from typing import ClassVar

from rich.text import Text
from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.widgets import Input, OptionList

from rlx_studio.compiler.compilation import Compilation
from rlx_studio.compiler.fusion.decision import Decision, Status
from rlx_studio.profile.compile_profile import CompileProfile
from rlx_studio.profile.registry import CLASSES, FusionClass, letters
from rlx_studio.tui.messages import Edited
from rlx_studio.tui.note import Note
from rlx_studio.tui.rows import Row, Rows, fixed, stretch
from rlx_studio.tui.subject import Subject
from rlx_studio.views.decisions import class_title, status_counts
from rlx_studio.views.text import line

_NO_SITE = "no site here"


class ClassesTab(Vertical):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("space", "switch", "toggle"),
        Binding("escape", "end_search", "clear search"),
        Binding("down", "leave_search", show=False),
    ]

    def __init__(self, profile: CompileProfile, phase: str) -> None:
        super().__init__()
        self.search = Input(placeholder="name, group or meaning", compact=True)
        self.list = Rows(stretch(), fixed(7), follows=False)
        self.note = Note()
        self._profile, self._phase = profile, phase
        self._compilation: Compilation | None = None
        self._sites: dict[str, list[Decision]] = defaultdict(list)
        self._folded = {_NO_SITE}

    def compose(self) -> ComposeResult:
        self.search.display = False
        yield from (self.search, self.list, self.note)

    def on_mount(self) -> None:
        self._fill()

    def show(self, profile: CompileProfile, compilation: Compilation | None) -> None:
        if profile is self._profile and compilation is self._compilation:
            return
        self._profile, self._compilation = profile, compilation
        self._sites.clear()
        for decision in compilation.decisions if compilation else ():
            self._sites[decision.class_id].append(decision)
        self._fill()

    def begin_search(self) -> None:
        self.search.display = True
        self.screen.set_focus(self.search)

    @on(Input.Submitted)
    def action_leave_search(self) -> None:
        self.screen.set_focus(self.list)
        self.search.display = bool(self.search.value)
        self.list.announce()

    def action_end_search(self) -> None:
        self.search.value = ""
        self.action_leave_search()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return self.search.display or action != "end_search"

    def action_switch(self) -> None:
        match self.list.row and self.list.row.key:
            case FusionClass(id=class_id):
                self.post_message(Edited(lambda profile: _flipped(profile, class_id, self._phase)))
            case str(group):
                self._folded ^= {group}
                self._fill()

    @on(Input.Changed)
    def _fill(self) -> None:
        groups: dict[str, list[FusionClass]] = defaultdict(list)
        for entry in filter(self._matches, CLASSES):
            groups[_NO_SITE if self._is_idle(entry) else entry.group].append(entry)
        rows = []
        for group in sorted(groups, key=lambda group: group == _NO_SITE):
            closed = group in self._folded and not self.search.value
            heading = f"+ {group} ({len(groups[group])})" if closed else f"− {group}"
            rows.append(Row(None if self.search.value else group, [line(heading, "bold blue")]))
            rows += [] if closed else map(self._row, groups[group])
        self.list.fill(rows or [Row(None, [line("no class matches", "dim")])])
        self._explain()

    def _matches(self, entry: FusionClass) -> bool:
        """By name if any class has such a name; failing that, by group or meaning."""
        wanted = letters(self.search.value.strip())

        def named(entry: FusionClass) -> bool:
            return any(wanted in letters(name) for name in (entry.name, *entry.aliases))

        if any(map(named, CLASSES)):
            return named(entry) or wanted == entry.group
        return wanted in letters(f"{entry.group} {entry.meaning}")

    def _is_idle(self, entry: FusionClass) -> bool:
        """A class that the user has switched stays in sight, even with no site."""
        untouched = self._profile.is_on(entry.id, self._phase) == entry.default
        return self._compilation is not None and not self._sites[entry.id] and untouched

    def _row(self, entry: FusionClass) -> Row:
        is_on, sites = self._profile.is_on(entry.id, self._phase), self._sites[entry.id]
        fired = sum(site.status is Status.FIRED for site in sites)
        name = line(f" [{'x' if is_on else ' '}] {class_title(entry.id)}", "" if is_on else "dim")
        if sites:
            refused = any(site.status in (Status.DECLINED, Status.BLOCKED) for site in sites)
            current = self._compilation and self._compilation.profile == self._profile
            style = "yellow" if refused else "green" if fired else "dim"
            tally = line(f"{fired}/{len(sites)}", style if current else "dim")
        else:
            tally = line("" if self._compilation is None else "no site", "dim")
        origin = frozenset(node for site in sites for node in site.origin)
        return Row(entry, (name, tally), Subject.of_class(entry.id, origin, fired > 0))

    @on(OptionList.OptionHighlighted)
    def _explain(self) -> None:
        entry = self.list.row and self.list.row.key
        if not isinstance(entry, FusionClass):
            self.note.show(Text("The figures are sites fired, of all the class's sites.", "dim"))
            return
        note = Text.assemble((class_title(entry.id), "bold"), "\n", entry.meaning)
        if entry.needs:
            note.append(f" Needs {', '.join(map(class_title, entry.needs))}.")
        if entry.lossy:
            note.append(" Changes values.", "yellow")
        if sites := self._sites[entry.id]:
            note.append(f"\n{status_counts(sites)}", "dim")
        self.note.show(note)


def _flipped(profile: CompileProfile, class_id: str, phase: str) -> CompileProfile:
    """Switch the class itself, unless the profile gives this phase a switch that would beat it."""
    on = not profile.is_on(class_id, phase)
    everywhere = profile.with_class(class_id, on)
    if everywhere.is_on(class_id, phase) == on:
        return everywhere
    return profile.with_class(class_id, on, phase=phase)
