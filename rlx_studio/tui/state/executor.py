"""The executor that keeps blocking work off the screen's thread."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

_T = TypeVar("_T")


class SerialExecutor:
    """Threads for one kind of work, so that no kind queues behind another.

    Cancelling a caller drops its job if that has not begun, and ignores its result if it has.
    """

    def __init__(self, name: str, threads: int = 1) -> None:
        self._pool = ThreadPoolExecutor(threads, thread_name_prefix=name)

    def run(self, job: Callable[[], _T]) -> asyncio.Future[_T]:
        return asyncio.wrap_future(self._pool.submit(job))

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
