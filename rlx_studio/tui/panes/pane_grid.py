"""The four panes: which are in sight, and which has the focus."""

from collections.abc import Sequence

from textual import events, on

from rlx_studio.tui.widgets.pane import Pane
from rlx_studio.tui.widgets.stack import Stack


class PaneGrid(Stack):
    """On a narrow screen the panes after the first take turns. Zoomed, all of them do."""

    def __init__(self, panes: Sequence[Pane]) -> None:
        self.panes = panes
        self._results = Stack(*panes[2:], id="results")
        super().__init__(*panes[:2], self._results)
        self.current, self._beside_the_first = panes[0], panes[1]

    def open(self, number: int, tab: int) -> None:
        pane = self.panes[number - 1]
        self._bring_forward(pane)
        if tab != pane.tab:
            pane.switch_to(tab)
        pane.enter()

    def visit(self, number: int) -> None:
        pane = self.panes[number - 1]
        self.open(number, pane.tab + pane.has_focus_within)

    def step(self, by: int) -> None:
        self.visit((self.current.number - 1 + by) % len(self.panes) + 1)

    def toggle_zoom(self) -> None:
        self.toggle_class("zoomed")
        self._bring_forward(self.current)

    @on(events.DescendantFocus)
    @on(events.Resize)
    def _follow_the_focus(self) -> None:
        focused = self.screen.focused
        within = (pane for pane in self.panes if focused and pane in focused.ancestors)
        self._bring_forward(next(within, self.current))

    def _bring_forward(self, front: Pane) -> None:
        self.current = front
        if front is not self.panes[0]:
            self._beside_the_first = front
        shown = self.panes
        if self.has_class("zoomed"):
            shown = [front]
        elif self.screen.has_class("-narrow"):
            shown = self.panes[0], self._beside_the_first
        hidden = [pane for pane in self.panes if pane not in shown]
        for pane in self.panes:
            pane.display = pane in shown
            pane.highlight(pane is front)
            pane.point_to(hidden if pane is shown[-1] else ())
        self._results.display = any(pane in shown for pane in self.panes[2:])
