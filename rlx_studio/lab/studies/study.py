"""Study: long work that reports its progress, and can be told to finish early."""

from collections.abc import Callable, Generator, Iterator
from threading import Event
from typing import Generic, NamedTuple, TypeVar

from rlx_studio.errors import StudioError

T = TypeVar("T")


class Progress(NamedTuple, Generic[T]):
    fraction: float
    message: str
    """What is about to be done."""
    so_far: T | None = None
    """The result as it stands, where a part of one means something."""


Steps = Generator[Progress[T], None, T]


class Study(Generic[T]):
    """Iterate for progress, or just ask for the `result`. To abandon it, stop iterating."""

    def __init__(self, work: Callable[[Event], Steps[T]]) -> None:
        self._stopping = Event()
        self._steps = work(self._stopping)
        self._results: list[T] = []

    def __iter__(self) -> Iterator[Progress[T]]:
        while not self._results:
            try:
                yield next(self._steps)
            except StopIteration as end:
                if end.value is None:
                    raise StudioError("this study has already failed; start another") from None
                self._results.append(end.value)

    def stop(self) -> None:
        """Finish soon, with what has been found. Any thread may call this."""
        self._stopping.set()

    def result(self) -> T:
        for _ in self:
            pass
        return self._results[0]
