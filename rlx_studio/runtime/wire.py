"""Requests as they cross to the worker.

A backend remembers a kernel's code by the kernel's identity, which pickling alone would lose: every
toggle would then print every shader again.
"""

import copyreg
import io
import itertools
import pickle
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

from rlx_studio.ir.kernel import Kernel

_serials = WeakKeyDictionary[Kernel, int]()
_next_serial = itertools.count().__next__


def pickled(request: object) -> bytes:
    """A kernel that is unpickled a second time is the same object as the first."""
    stream = io.BytesIO()
    pickler = pickle.Pickler(stream)
    pickler.dispatch_table = {**copyreg.dispatch_table, Kernel: _by_serial}
    pickler.dump(request)
    return stream.getvalue()


def _by_serial(kernel: Kernel) -> tuple[Any, ...]:
    return _kernel, (_serials.setdefault(kernel, _next_serial()),), vars(kernel)


@lru_cache(1024)
def _kernel(serial: int) -> Kernel:
    """An empty one, for pickle to fill."""
    return Kernel.__new__(Kernel)
