"""Finding one's way in a picture that may be too large to lay out whole."""

from rlx_studio.profile.registry import letters
from rlx_studio.views.graph.boxes import Box, Picture
from rlx_studio.views.graph.narrowing import only

WINDOW = 300
"""The most boxes that are laid out at once."""


class Atlas:
    """A picture's boxes by their place in it, each after those that it reads."""

    def __init__(self, picture: Picture) -> None:
        self.picture, self.boxes = picture, picture.boxes
        self.places = {box.id: place for place, box in enumerate(self.boxes)}
        self._words = [box.words for box in self.boxes]

    def __getitem__(self, id: int) -> Box:
        return self.boxes[self.places[id]]

    def matching(self, text: str) -> list[int]:
        """The places of the boxes that mention this."""
        wanted = letters(text.strip())
        return [place for place, words in enumerate(self._words) if wanted and wanted in words]

    def around(self, box: Box, count: int = 0) -> range:
        """The places of `count` boxes, or of a window of them, with this one near the middle."""
        count = min(count or WINDOW, len(self.boxes))
        first = min(max(self.places[box.id] - count // 2, 0), len(self.boxes) - count)
        return range(first, first + count)

    def is_near_the_edge(self, box: Box, window: range) -> bool:
        near = self.around(box, WINDOW // 3)
        return near.start < window.start or near.stop > window.stop

    def part(self, window: range) -> Picture:
        return only(self.picture, {self.boxes[place].id for place in window})
