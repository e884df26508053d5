"""The keys that apply now. Textual's own footer mounts a widget for each, at every change."""

from textual.content import Content
from textual.screen import Screen

from rlx_studio.tui.widgets.note import Note


class KeyBar(Note):
    def on_mount(self) -> None:
        self.screen.bindings_updated_signal.subscribe(self, self._list_keys)

    def on_resize(self) -> None:
        self._list_keys(self.screen)

    def _list_keys(self, screen: Screen[object]) -> None:
        """Where there is no room for all, the last two stay: help and quit."""
        keys = [
            Content.assemble(
                (self.app.get_key_display(binding), "bold $accent"), f" {binding.description}  "
            ).stylize("" if enabled else "dim")
            for _, binding, enabled, _ in screen.active_bindings.values()
            if binding.show
        ]
        while keys[2:] and sum(key.cell_length for key in keys) > screen.size.width:
            del keys[-3]
        self.show(Content("").join(keys))
