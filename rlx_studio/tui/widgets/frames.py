"""Frames: waiting until every widget has taken its messages, so that a change is painted once."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

from textual.app import App
from textual.screen import Screen
from textual.widget import Widget

_FRAME_TIMEOUT_S = 0.05


async def messages_delivered(app: App[Any]) -> None:
    """Returns once no message is waiting anywhere, not even one that another has set off."""
    while True:
        await asyncio.sleep(0)
        if not any(x.message_queue_size for x in chain([app], *map(_tree, app.screen_stack))):
            return


def _tree(widget: Widget) -> Iterator[Widget]:
    """`walk_children` would list them all, though the first often settles it."""
    yield widget
    for child in widget.children:
        yield from _tree(child)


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
