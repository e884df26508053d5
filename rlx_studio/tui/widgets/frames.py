"""Frames: waiting until every widget has taken its messages, so that a change is painted once."""

import asyncio
from contextlib import suppress
from typing import Any

from textual.app import App
from textual.screen import Screen

_FRAME_TIMEOUT_S = 0.05


async def messages_delivered(app: App[Any]) -> None:
    """Returns once no message is waiting anywhere, not even one that another has set off."""
    while True:
        await asyncio.sleep(0)
        widgets = (x for screen in app.screen_stack for x in screen.walk_children(with_self=True))
        if not (app.message_queue_size or any(x.message_queue_size for x in widgets)):
            return


async def frame_painted(screen: Screen[Any]) -> None:
    """It gives up after a moment, since a dialog that closes meanwhile paints no frame."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_FRAME_TIMEOUT_S):
            await messages_delivered(screen.app)
            await screen.wait_for_refresh()


async def hold_the_frame(screen: Screen[Any]) -> None:
    try:
        with screen.app.batch_update():
            await messages_delivered(screen.app)
    finally:
        screen.check_idle()
