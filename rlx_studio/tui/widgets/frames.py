"""Waiting out the messages that a change sets off, since each widget takes its own in turn."""

import asyncio

from textual.screen import Screen

_TURNS = 32
"""Of the event loop: enough for a message to climb from a list to the app, and for its answer."""


async def messages_delivered() -> None:
    for _ in range(_TURNS):
        await asyncio.sleep(0)


async def hold_the_frame(screen: Screen[object]) -> None:
    """So that the change is painted once."""
    try:
        with screen.app.batch_update():
            await messages_delivered()
    finally:
        screen.check_idle()
