"""The Profile tab: a control for each of the profile's fields, and the presets."""

from itertools import groupby
from typing import ClassVar

from rich.text import Text
from textual import on, work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from rlx_studio.lab.profile_history import Configuration
from rlx_studio.profile.compile_profile import PRESETS, CompileProfile
from rlx_studio.profile.fields import FIELDS, OWN_FIELDS, Field, FieldValue, spell
from rlx_studio.tui.dialogs.base import Choose, Dialog, FormDialog
from rlx_studio.tui.messages import Edited
from rlx_studio.tui.widgets.note import Note
from rlx_studio.tui.widgets.row_list import STRETCH, Column, Row, RowList
from rlx_studio.tui.widgets.stack import Stack
from rlx_studio.views.text import line

_PRESET = "preset"
_FRACTION_STEP = 0.05
_CONTROL = Column(13)


class ProfileTab(Stack):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("space", "step(1)", "change"),
        Binding("right,l", "step(1)", show=False, priority=True),
        Binding("left,h", "step(-1)", show=False, priority=True),
    ]

    def __init__(self, configuration: Configuration) -> None:
        super().__init__()
        self.list = RowList(STRETCH, _CONTROL, has_control_at=self._is_on_a_control)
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
        if isinstance(field, Field):
            self.post_message(Edited(lambda profile: _stepped(profile, field, by)))
        else:
            self._choose()

    def _is_on_a_control(self, x: int) -> bool:
        return x >= self.size.width - _CONTROL.width

    @on(RowList.Operated)
    def _step_on(self) -> None:
        self.action_step(1)

    @on(RowList.Chosen)
    @work
    async def _choose(self) -> None:
        field, ask = self.list.row and self.list.row.key, self.app.push_screen_wait
        if isinstance(field, Field):
            value = await ask(_question(field, self._configuration.profile.get(field.key)))
            if value is not None:
                self.post_message(Edited(lambda profile: profile.with_setting(field.key, value)))
            return
        presets = {name: line(name) for name in ("default", *PRESETS)}
        if name := await ask(Choose("Preset", presets, self._configuration.name)):
            self.post_message(Edited(lambda _: CompileProfile.preset(name), preset=name))

    def _fill(self) -> None:
        rows = [Row(_PRESET, (line(self._configuration.title, "bold"), line("presets…")))]
        for table, fields in groupby(FIELDS + OWN_FIELDS, lambda x: x.key.rpartition(".")[0]):
            rows += [Row(None, [line(table, "bold blue")]), *map(self._row, fields)]
        self.list.fill(rows)

    def _row(self, field: Field) -> Row:
        value = self._configuration.profile.get(field.key)
        changed = value != field.default
        control = f"[{'x' if value else ' '}]" if isinstance(value, bool) else f"◂ {value} ▸"
        name = f" {field.key.rpartition('.')[2]}{'*' if changed else ''}"
        return Row(field, (line(name), line(control, "bold yellow" if changed else "")))

    @on(RowList.Moved)
    def _explain(self) -> None:
        field = self.list.row and self.list.row.key
        if isinstance(field, Field):
            self.note.show(Text.assemble((field.key, "bold"), "\n", _explanation(field)))
        else:
            self.note.show(Text("A preset replaces every field and switch; u undoes it.", "dim"))


def _explanation(field: Field) -> Text:
    span = " From {} to {}.".format(*field.limits) if field.limits else ""
    default = f"{span} Default: {spell(field.default)}."
    return Text.assemble(field.effect, (default, "dim"), ("\nUpstream: ", "cyan"), field.upstream)


def _question(field: Field, value: FieldValue) -> Dialog[FieldValue]:
    if field.limits:
        return FormDialog(field.key, {"value": spell(value)}, _explanation(field), field.parse)
    choices = {choice: line(spell(choice)) for choice in field.choices}
    return Choose(field.key, choices, value, _explanation(field))


def _stepped(profile: CompileProfile, field: Field, by: int) -> CompileProfile:
    """Choices go round; a number stops at its limits."""
    value = profile.get(field.key)
    if field.limits:
        least, most = field.limits
        moved = round(float(value) + by * _FRACTION_STEP, 6)
        value = min(max(int(value) + by if isinstance(field.default, int) else moved, least), most)
    else:
        value = field.choices[(field.choices.index(value) + by) % len(field.choices)]
    return profile.with_setting(field.key, value)
