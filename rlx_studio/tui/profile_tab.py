"""A control for each of the profile's fields, and the presets."""

from itertools import groupby
from typing import ClassVar

from rich.text import Text
from textual import on, work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.widgets import OptionList

from rlx_studio.profile.compile_profile import PRESETS, CompileProfile
from rlx_studio.profile.fields import FIELDS, Field, spell
from rlx_studio.tui.dialogs import Choose
from rlx_studio.tui.edits import Configuration
from rlx_studio.tui.messages import Edited
from rlx_studio.tui.note import Note
from rlx_studio.tui.rows import Row, Rows, fixed, stretch
from rlx_studio.views.text import line

_PRESET = "preset"


class ProfileTab(Vertical):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("space", "step(1)", "change"),
        Binding("right,l", "step(1)", show=False, priority=True),
        Binding("left,h", "step(-1)", show=False, priority=True),
    ]

    def __init__(self, configuration: Configuration) -> None:
        super().__init__()
        self.list = Rows(stretch(), fixed(11))
        self.note = Note()
        self._configuration = configuration

    def compose(self) -> ComposeResult:
        yield from (self.list, self.note)

    def on_mount(self) -> None:
        self._fill()

    def show(self, configuration: Configuration) -> None:
        if configuration is not self._configuration:
            self._configuration = configuration
            self._fill()

    def action_step(self, by: int) -> None:
        field = self.list.row and self.list.row.key
        if not isinstance(field, Field):
            self._choose()
            return

        def step(profile: CompileProfile) -> CompileProfile:
            place = field.choices.index(profile.get(field.key)) + by
            return profile.with_setting(field.key, field.choices[place % len(field.choices)])

        self.post_message(Edited(step))

    @on(OptionList.OptionSelected)
    def _selected(self) -> None:
        field = self.list.row and self.list.row.key
        if isinstance(field, Field) and isinstance(field.default, bool):
            self.action_step(1)
        else:
            self._choose()

    @work
    async def _choose(self) -> None:
        field, ask = self.list.row and self.list.row.key, self.app.push_screen_wait
        if isinstance(field, Field):
            now = spell(self._configuration.profile.get(field.key))
            choices = list(map(spell, field.choices))
            if value := await ask(Choose(field.key, choices, now, field.effect)):
                self.post_message(Edited(lambda profile: profile.with_setting(field.key, value)))
        elif name := await ask(Choose("Preset", ("default", *PRESETS), self._configuration.name)):
            self.post_message(Edited(lambda _: CompileProfile.preset(name), preset=name))

    def _fill(self) -> None:
        rows = [Row(_PRESET, (line(self._configuration.title, "bold"), line("presets…")))]
        for table, fields in groupby(FIELDS, lambda field: field.key.rpartition(".")[0]):
            rows += [Row(None, [line(table, "bold blue")]), *map(self._row, fields)]
        self.list.fill(rows)

    def _row(self, field: Field) -> Row:
        value = self._configuration.profile.get(field.key)
        changed = value != field.default
        control = f"[{'x' if value else ' '}]" if isinstance(value, bool) else f"◂ {value} ▸"
        name = f" {field.key.rpartition('.')[2]}{'*' * changed}"
        return Row(field, (line(name), line(control, "bold yellow" if changed else "")))

    @on(OptionList.OptionHighlighted)
    def _explain(self) -> None:
        field = self.list.row and self.list.row.key
        if isinstance(field, Field):
            default = (f" Default: {spell(field.default)}.", "dim")
            self.note.show(Text.assemble((field.key, "bold"), "\n", field.effect, default))
        else:
            self.note.show(Text("A preset replaces every field and switch; u undoes it.", "dim"))
