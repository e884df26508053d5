"""Frames: waiting until every widget has taken its messages, so that a change is painted once."""

import asyncio
from typing import Any

from textual.app import App
from textual.screen import Screen


async def messages_delivered(app: App[Any]) -> None:
    """Returns once no message is waiting anywhere, not even one that another has set off."""
    while True:
        await asyncio.sleep(0)
        widgets = (x for screen in app.screen_stack for x in screen.walk_children(with_self=True))
        if not (app.message_queue_size or any(x.message_queue_size for x in widgets)):
            return


async def hold_the_frame(screen: Screen[object]) -> None:
    try:
        with screen.app.batch_update():
            await messages_delivered(screen.app)
    finally:
        screen.check_idle()
