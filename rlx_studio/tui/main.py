"""The app in a real terminal. It heeds signals, and keeps the edits however it ends."""

import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress

from rlx_studio.errors import StudioError
from rlx_studio.lab.quality.text import Text
from rlx_studio.lab.session import Session
from rlx_studio.process.signals import GRACE_S, endings, exit_after
from rlx_studio.tui.app import StudioApp
from rlx_studio.tui.autosave import Recovery

_LOOK_EVERY_S = 0.2
_UNASKED = 1


def run_tui(session: Session, text: Text | None = None) -> None:
    with endings() as signals:
        app = GuardedApp(session, signals)
        app.model.controller.judge.use(text)
        try:
            app.run()
        finally:
            if app.return_code == 0:
                app.recovery.discard()
            elif whereabouts := app.recovery.keep():
                with suppress(OSError):
                    print(f"rlx-studio: {whereabouts}", file=sys.stderr)
    for number in signals:
        signal.raise_signal(number)
    if app.return_code:
        raise StudioError("the screen ended unexpectedly")


class GuardedApp(StudioApp):
    def __init__(self, session: Session, signals: Sequence[int] = ()) -> None:
        super().__init__(session)
        self.recovery = Recovery(self.model)
        self._signals = signals
        self._had_terminal = os.isatty(0)

    def on_mount(self) -> None:
        self.set_interval(_LOOK_EVERY_S, self._heed_endings)
        self.set_interval(_LOOK_EVERY_S, self._keep_edits)
        self.call_later(self._offer_edits)

    def _heed_endings(self) -> None:
        """Under `nohup`, a terminal closes without a signal."""
        if self._signals or (self._had_terminal and not os.isatty(0)):
            exit_after(GRACE_S, _UNASKED)
            self.exit(return_code=_UNASKED)

    async def _keep_edits(self) -> None:
        if self.recovery.workbench is not self.model:
            self.recovery.discard()
            self.recovery = Recovery(self.model)
            self._offer_edits()
        await self.recovery.keep_up()

    def _offer_edits(self) -> None:
        self.run_worker(self.recovery.offer(), group="recovery", exclusive=True)
