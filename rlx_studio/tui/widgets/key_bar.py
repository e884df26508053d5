"""The key bar: the keys that apply now. Textual's footer mounts a widget for each, every time."""

from textual import events, on
from textual.binding import Binding
from textual.content import Content

from rlx_studio.tui.widgets.note import Note


class KeyBar(Note):
    _out_of_date = True
    _listed: object = None

    def on_mount(self) -> None:
        self.screen.bindings_updated_signal.subscribe(self, self._expire, immediate=True)

    @on(events.Resize)
    def _expire(self, _: object) -> None:
        self._out_of_date = True
        self.check_idle()

    def on_idle(self) -> None:
        if not self._out_of_date:
            return
        self._out_of_date, active = False, self.screen.active_bindings.values()
        keys = [(x.binding, x.enabled) for x in active if x.binding.show]
        if (listed := (keys, self.screen.size.width)) != self._listed:
            self._listed = listed
            self._list_keys(*listed)

    def _list_keys(self, bindings: list[tuple[Binding, bool]], width: int) -> None:
        """Where there is no room for all, the last two stay: help and quit."""
        keys = [
            Content.assemble(
                (self.app.get_key_display(binding), "bold $accent"), f" {binding.description}  "
            ).stylize("" if enabled else "dim")
            for binding, enabled in bindings
        ]
        while keys[2:] and sum(key.cell_length for key in keys) > width:
            del keys[-3]
        self.show(Content("").join(keys))
