"""The key queue: keys act in the order typed, even when they arrive together, as over ssh."""

from collections import deque

from textual import events
from textual.app import App

from rlx_studio.tui.widgets.frames import messages_delivered


class OneKeyAtATime(App[None]):
    """Textual would send each to whatever had the focus before the earlier ones moved it."""

    def __init__(self) -> None:
        super().__init__()
        self._typed = deque[events.Key]()

    async def on_event(self, event: events.Event) -> None:
        if not isinstance(event, events.Key) or event.is_forwarded:
            await super().on_event(event)
            return
        if not self._typed or event is not self._typed[0]:
            self._typed.append(event)
        if event is self._typed[0]:
            await super().on_event(event)
            self.run_worker(self._take_the_next(), group="keys")

    async def _take_the_next(self) -> None:
        await messages_delivered(self)
        self._typed.popleft()
        if self._typed:
            self.post_message(self._typed[0])
