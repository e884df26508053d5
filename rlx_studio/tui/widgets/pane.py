"""A pane: a framed part of the screen, whose title lists its tabs."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import ClassVar

from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.content import Content
from textual.geometry import Region
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget


class Pane(Vertical):
    """Shows the child of the current tab. Several tabs may share one child."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("tab", "screen.next_pane(1)", show=False),
        Binding("shift+tab", "screen.next_pane(-1)", show=False),
    ]

    class Switched(Message):
        pass

    def __init__(self, number: int, tabs: dict[str, Widget], id: str) -> None:
        super().__init__(*dict.fromkeys(tabs.values()), id=id)
        self.auto_links = False
        self.number = number
        self.tabs = tabs
        self.tab = 0
        self._state, self._signposts = "", ""
        self._unfilled: dict[Widget, Callable[[], None]] = {}

    def on_mount(self) -> None:
        self.switch_to(self.tab)

    @property
    def shown(self) -> Widget:
        return list(self.tabs.values())[self.tab]

    def fill(self, child: Widget, fill: Callable[[], None]) -> None:
        """At once if the child's tab is the current one, and otherwise when it next is."""
        if child is self.shown:
            fill()
        else:
            self._unfilled[child] = fill

    def switch_to(self, tab: int) -> None:
        self.tab = tab % len(self.tabs)
        for child in self.tabs.values():
            child.display = child is self.shown
        if fill := self._unfilled.pop(self.shown, None):
            fill()
        self._title()
        self.post_message(self.Switched())

    def _title(self) -> None:
        """Its colour is markup, because a colour that changes in CSS repaints every child."""
        titles = (
            f"[@click=screen.open_tab({self.number}, {index})]"
            f"[{'b reverse' if index == self.tab else 'not b'}] {title} [/][/]"
            for index, title in enumerate(self.tabs)
        )
        colour = "$primary" if self.has_class("current") else "$foreground 70%"
        self.border_title = Content.from_markup(f"[{colour}]{self.number} {''.join(titles)}")

    def highlight(self, current: bool) -> None:
        """`:focus-within` would restyle all that is inside, which takes as long as painting it."""
        if current != self.has_class("current"):
            self.set_class(current, "current", update=False)
            self.app.stylesheet.update_nodes([self], animate=True)
            self._title()

    def say(self, state: str) -> None:
        self._state = state
        self._subtitle()

    def point_to(self, hidden: Iterable["Pane"]) -> None:
        self._signposts = "  ".join(
            f"[@click=screen.visit({x.number})][b]{x.number}[/] {x.id}[/]" for x in hidden
        )
        self._subtitle()

    def _subtitle(self) -> None:
        """Setting `border_subtitle` would repaint the whole pane, and not just its last line."""
        parts = Content(self._state), Content.from_markup(self._signposts)
        subtitle = Content(" · ").join(filter(None, parts))
        if subtitle.markup != self.border_subtitle:
            self._border_subtitle = subtitle
            width, height = self.outer_size
            self.refresh(Region(0, height - 1, width, 1).translate(-self.content_offset))

    def render_lines(self, crop: Region) -> list[Strip]:
        """The lines between the first and the last are all alike."""
        render, last = cache(super().render_lines), self.outer_size.height - 1
        ys = (y if y in (0, last) else 1 for y in crop.line_range)
        return [render(Region(crop.x, y, crop.width, 1))[0] for y in ys]

    def enter(self) -> None:
        candidates = self.shown.walk_children(Widget, with_self=True)
        self.screen.set_focus(next(w for w in candidates if w.can_focus and w.display))
