"""A kernel edit: the text of a shader file, whose header ties it to the kernel that it replaces."""

import re
import zlib
from collections.abc import Iterable
from typing import NamedTuple, Self

from rlx_studio.errors import StudioError
from rlx_studio.sanitise import plain

Grid = tuple[int, int, int]

_MAX_WORKGROUPS = 65535
"""Along one dimension, as WebGPU guarantees."""
_FIELD = re.compile(r"^[ \t]*//[ \t]*(kernel|replaces|checksum|grid):(.*)", re.M)
_HEADER = re.compile(r"\A(\s*//.*)*")


class KernelEdit(NamedTuple):
    replaces: str
    """The digest of the rendered kernel that it was made from. It applies to no other."""
    name: str
    grid: Grid
    text: str
    """The whole file. Its header is comments, so a compiler's line numbers are the file's."""

    @classmethod
    def start(cls, digest: str, name: str, grid: Grid, code: str, facts: Iterable[str]) -> Self:
        """A kernel as it was generated, under a header for whoever edits it."""
        header = (
            f"kernel: {name}",
            f"replaces: {digest}",
            f"checksum: {_checksum(grid, code)}",
            *facts,
            "Edit the code and the grid of workgroups. Keep the bindings, and the lines above.",
            f"grid: {' '.join(map(str, grid))}",
        )
        return cls.parse("".join(f"// {plain(line)}\n" for line in header) + f"\n{code.strip()}\n")

    @classmethod
    def parse(cls, text: str) -> Self:
        fields = _fields(text)
        for key in ("kernel", "replaces", "checksum", "grid"):
            if not fields.get(key):
                raise StudioError(f"its header has no `// {key}:` line, as Studio writes one")
        counts = [int(x) if x.isdecimal() else 0 for x in re.split(r"[\s,x×]+", fields["grid"])]
        if len(counts) != 3 or not all(0 < count <= _MAX_WORKGROUPS for count in counts):
            allowed = f"three numbers from 1 to {_MAX_WORKGROUPS}"
            raise StudioError(f"its grid must be {allowed}, not {fields['grid']!r}")
        return cls(fields["replaces"], fields["kernel"], (counts[0], counts[1], counts[2]), text)

    @property
    def changes_nothing(self) -> bool:
        return _fields(self.text)["checksum"] == _checksum(self.grid, self.text)

    def __str__(self) -> str:
        return f"the edit of {self.name}"


def _fields(text: str) -> dict[str, str]:
    """The first line of each kind counts."""
    return {key: value.strip() for key, value in reversed(_FIELD.findall(text))}


def _checksum(grid: Grid, code: str) -> str:
    """It leaves out the header and the spacing, which editors change unasked."""
    words = _HEADER.sub("", code).split()
    return f"{zlib.crc32(repr((grid, words)).encode()):08x}"
