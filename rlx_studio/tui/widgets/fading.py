"""The fade, which dims a widget whose content is out of date."""

from textual.timer import Timer
from textual.widget import Widget

from rlx_studio.tui.theme import STALE_OPACITY

GRACE_S = 0.4
"""Most toggles are over by then, and would only flicker, and pay for painting each pane twice."""


class Fade:
    def __init__(self, widget: Widget) -> None:
        self._widget = widget
        self._timer: Timer | None = None

    def show(self, stale: bool) -> None:
        if stale:
            self._timer = self._timer or self._widget.set_timer(GRACE_S, self._dim)
        elif self._timer:
            self._timer.stop()
            self._timer = None
            if self._widget.styles.opacity < 1:
                self._widget.styles.opacity = 1
                for node in self._widget.walk_children(with_self=True):
                    node.notify_style_update()  # It may have kept what it painted meanwhile.

    def _dim(self) -> None:
        if self._timer:
            self._widget.styles.opacity = STALE_OPACITY
