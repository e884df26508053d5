"""Where things are. After a wanted change, run with UPDATE_SNAPSHOTS=1 and read the diff."""

import os
import re
from pathlib import Path

import pytest
from rich.text import Text

from rlx_studio.ir.backend import Adapter
from rlx_studio.ir.target import Target
from rlx_studio.lab.measurement import Accuracy, Measurement
from rlx_studio.lab.session import Session

SNAPSHOTS = Path(__file__).with_name("snapshots")
MODEL = "flow_custom_stage"


def _blanked(match):
    """So that a new class changes no snapshot."""
    return " " * len(match[0])


@pytest.fixture(autouse=True)
def made_up_times(monkeypatch):
    def measurements(session, compilation, baseline=None):
        times = tuple(float(len(launch.name)) for launch in compilation.program.launches)
        adapter = Adapter("numpy", "made up", "CPU", Target())
        yield Measurement(adapter, sum(times), None, times, 0, False, None, Accuracy(1e-6, 1e-4))

    monkeypatch.setattr(Session, "measurements", measurements)
    monkeypatch.setattr(
        "rlx_studio.tui.panes.kernels_tab.why_slow", lambda *_: Text("why it is slow")
    )


@pytest.mark.parametrize(
    ("size", "views"),
    [
        ((80, 24), {"start": "", "kernels": "3", "decisions": "4", "memory_zoomed": "4 4 z"}),
        ((200, 60), {"start": "", "fused": "2 2 2 down 4 4 4"}),
    ],
)
async def test_the_layout_holds_without_colour(studio, monkeypatch, size, views):
    monkeypatch.setenv("NO_COLOR", "1")
    async with studio(MODEL, size=size) as user:
        for name, keys in views.items():
            for key in keys.split():
                await user.press(key)
                await user.settle()
            snapshot = SNAPSHOTS / "{}x{}_{}.txt".format(*size, name)
            rows = re.sub(r"(?<=no site here )\(\d+\) *", _blanked, user.screen).splitlines()
            shown = "".join(f"{row.rstrip()}\n" for row in rows)
            if os.environ.get("UPDATE_SNAPSHOTS"):
                snapshot.write_text(shown, "utf-8")
            assert shown == snapshot.read_text("utf-8")

        styles = [x.style for strip in user.app.screen._compositor.render_strips() for x in strip]
        colours = {x.get_truecolor() for y in styles if y for x in (y.color, y.bgcolor) if x}
        assert len(colours) > 2 and all(red == green == blue for red, green, blue in colours)
