"""Take a screenshot of the running TUI, after switching a class off and on again.

python scripts/screenshot.py smollm2-135m docs/images/tui.svg
"""

import argparse
import asyncio
import re
import sys
from pathlib import Path

from textual.pilot import Pilot

from rlx_studio.errors import StudioError
from rlx_studio.files import write_whole
from rlx_studio.lab.session import Session
from rlx_studio.profile.registry import find_class
from rlx_studio.tui.app import StudioApp

SIZE = (160, 45)


async def settle(app: StudioApp, pilot: Pilot[None]) -> None:
    await pilot.pause()
    while any(not worker.is_finished for worker in app.workers):
        await pilot.pause(0.5)
    await pilot.pause()
    if failure := app.workbench.controller.loop.failure:
        raise StudioError(failure)


async def take(session: Session, toggled: str, ablate: bool) -> str:
    app = StudioApp(session)
    async with app.run_test(size=SIZE) as pilot:
        await settle(app, pilot)
        await pilot.press("slash", *toggled, "enter", "escape", "space")
        await settle(app, pilot)
        await pilot.press("space", "2", "2", "2", "1")
        await settle(app, pilot)
        if ablate:
            await pilot.press("a")
            await settle(app, pilot)
        svg = app.export_screenshot(simplify=True)
    offline = re.sub(r"@font-face \{.*?\}", "", svg, flags=re.DOTALL)
    return offline.replace("<svg ", '<svg xml:space="preserve" ', 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("out", type=Path)
    parser.add_argument("--toggle", default="AddNorm", metavar="CLASS")
    parser.add_argument("--ablate", action="store_true", help="show each class's gain too")
    arguments = parser.parse_args()
    try:
        toggled = find_class(arguments.toggle).name
        with Session(arguments.model) as session:
            write_whole(arguments.out, asyncio.run(take(session, toggled, arguments.ablate)))
    except StudioError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
