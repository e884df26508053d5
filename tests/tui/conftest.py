import asyncio
import time
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import pytest

from rlx_studio.lab.session import Session
from rlx_studio.lab.timing import measuring, method
from rlx_studio.lab.timing.method import Budget, repeat
from rlx_studio.tui.app import StudioApp

LLAMA = Path(__file__).parents[1] / "oracle" / "cases" / "llama"


class User:
    """Presses keys and reads the screen."""

    def __init__(self, app, pilot):
        self.app, self.pilot = app, pilot

    async def press(self, *keys):
        for key in keys:
            await self.pilot.press(key)
            await self.drain()

    async def drain(self):
        """Until the messages that one pane's messages cause in the others have been handled."""
        quiet_turns = 0
        while quiet_turns < 3:
            await self.pilot.pause(0.005)
            nodes = self.app, *self.app.screen.walk_children(with_self=True)
            quiet_turns = 0 if any(node.message_queue_size for node in nodes) else quiet_turns + 1

    async def until(self, holds):
        deadline = time.monotonic() + 180
        while time.monotonic() < deadline:
            await asyncio.sleep(0.05)
            if holds():
                return await self.drain()
        raise TimeoutError(self.screen)

    async def settle(self):
        await self.drain()
        await self.until(lambda: all(worker.is_finished for worker in self.app.workers))

    async def find_class(self, name):
        if self.workbench.graph.has_focus_within:
            await self.press("1")
        await self.press("slash")
        self.app.focused.value = name
        await self.press("enter", "escape")

    async def click(self, text, right=0, times=1):
        """On the first place where the screen shows this."""
        rows = enumerate(self.screen.splitlines())
        x, y = next((row.index(text), y) for y, row in rows if text in row)
        await self.pilot.click(offset=(x + right, y), times=times)
        await self.settle()

    async def fill(self, key, *values):
        """Open a form, and accept it with these first entries."""
        await self.press(key)
        for entry, value in zip(self.app.screen.query("Input"), values, strict=False):
            entry.value = str(value)
        await self.press("enter")

    @property
    def screen(self):
        return "\n".join(strip.text for strip in self.app.screen._compositor.render_strips())

    @property
    def compilation(self):
        return self.workbench.controller.loop.compiled.compilation

    @property
    def workbench(self):
        return self.app.workbench

    @property
    def profile(self):
        return self.workbench.session.profile


@pytest.fixture
def studio(tmp_path, monkeypatch):
    """Opens the app on a small LLaMA. Tests that need no kernel times use the NumPy backend."""
    monkeypatch.chdir(tmp_path)
    # The pilot would wait after each key for an idle process, which a measurement never leaves.
    monkeypatch.setattr("textual.app.wait_for_idle", lambda *_: asyncio.sleep(0))
    for module in (method, measuring):  # One sample of each time is enough to fill the screen.
        monkeypatch.setattr(module, "repeat", lambda sample, _: repeat(sample, Budget(0, 1)))
    monkeypatch.setattr("rlx_studio.tui.dialogs.forms.Session", partial(Session, isolate=False))

    @asynccontextmanager
    async def opened(
        model=LLAMA, size=(160, 45), backend="numpy", settled=True, app=StudioApp, **options
    ):
        with Session(model, backend=backend, isolate=backend != "numpy", **options) as session:
            app = app(session)
            async with app.run_test(size=size) as pilot:
                user = User(app, pilot)
                if settled:
                    await user.settle()
                yield user

    return opened
