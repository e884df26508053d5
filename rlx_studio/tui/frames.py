"""Painting a change once, and not after each of the messages that it sets off."""

import asyncio

from textual.screen import Screen

_TURNS = 24
"""Of the event loop: enough for a message to climb from a list to the screen, and back, twice."""


async def hold_the_frame(screen: Screen[object]) -> None:
    try:
        with screen.app.batch_update():
            for _ in range(_TURNS):
                await asyncio.sleep(0)
    finally:
        screen.check_idle()
