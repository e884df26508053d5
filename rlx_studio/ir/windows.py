"""A buffer past the binding limit is bound as several windows, each in a binding of its own."""

from rlx_studio.ir.kernel import Kernel

ALIGNMENT = 256
"""Every adapter can bind from a multiple of this many bytes."""


def reaches(kernel: Kernel) -> tuple[range, ...]:
    """For each binding, the bytes that the kernel may touch."""
    return kernel.reaches or tuple(range(x.type.nbytes) for x in kernel.bindings)


def windows(kernel: Kernel, limit: int) -> list[list[range]]:
    """For each binding, the spans of bytes through which it is bound."""
    return [_covering(reach, limit) for reach in reaches(kernel)]


def _covering(reach: range, limit: int) -> list[range]:
    size = limit if len(reach) <= limit else limit - limit % ALIGNMENT
    return [range(start, min(start + size, reach.stop)) for start in reach[::size]]
