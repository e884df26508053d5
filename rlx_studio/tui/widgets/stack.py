"""A stack: a container that its children cover, so that it need not be painted."""

from textual.containers import Vertical
from textual.geometry import Region
from textual.strip import Strip


class Stack(Vertical):
    """Textual would paint each of its lines in every frame, and then paint the children over it."""

    def render_lines(self, crop: Region) -> list[Strip]:
        return []
