"""Hub ids: `owner/name`, then optionally `@revision` and a path in the repository."""

import re
from typing import NamedTuple, Self

_PATH = r"(?:/\w[\w.+-]*)*"
_REVISION = r"refs/[\w.-]+/[\w.-]+|\w[\w.-]*"
_ID = re.compile(rf"(\w[\w.-]*/\w[\w.-]*)({_PATH})(?:@({_REVISION})({_PATH}))?/?")


class HubId(NamedTuple):
    repo_id: str
    revision: str | None
    path: str
    """A subfolder or a file, or empty."""

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """The revision may stand before the path or after it."""
        if not (match := _ID.fullmatch(text)):
            return None
        repo_id, before, revision, after = match.groups()
        return cls(repo_id, revision, (before + (after or "")).removeprefix("/"))
