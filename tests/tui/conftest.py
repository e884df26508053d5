from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from rlx_studio.lab.session import Session
from rlx_studio.tui.app import StudioApp

LLAMA = Path(__file__).parents[1] / "oracle" / "cases" / "llama"


class User:
    """Presses keys and reads the screen."""

    def __init__(self, app, pilot):
        self.app, self.pilot = app, pilot

    async def press(self, *keys):
        await self.pilot.press(*keys)
        await self.pilot.pause()

    async def until(self, holds):
        for _ in range(2400):
            await self.pilot.pause(0.05)
            if holds():
                return await self.pilot.pause()
        raise TimeoutError(self.screen)

    async def settle(self):
        await self.until(lambda: all(worker.is_finished for worker in self.app.workers))

    async def find_class(self, name):
        await self.pilot.press("slash")
        self.app.focused.value = name
        await self.press("enter", "escape")

    async def save(self, key, path):
        await self.press(key)
        self.app.focused.value = str(path)
        await self.press("enter")

    @property
    def screen(self):
        return "\n".join(strip.text for strip in self.app.screen._compositor.render_strips())

    @property
    def compilation(self):
        return self.app.loop.compiled.compilation


@pytest.fixture
def studio(tmp_path, monkeypatch):
    """Opens the app on a small LLaMA. Tests that need no kernel times use the NumPy backend."""
    monkeypatch.chdir(tmp_path)

    @asynccontextmanager
    async def opened(size=(160, 45), backend="numpy", settled=True):
        with Session(LLAMA, backend=backend) as session:
            app = StudioApp(session)
            async with app.run_test(size=size) as pilot:
                user = User(app, pilot)
                if settled:
                    await user.settle()
                yield user

    return opened
