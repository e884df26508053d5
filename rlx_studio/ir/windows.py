"""Binding windows: a buffer past the binding limit is bound in parts, one binding for each."""

from rlx_studio.ir.kernel import Kernel

ALIGNMENT = 256
"""Every adapter can bind from a multiple of this many bytes."""


def byte_ranges(kernel: Kernel) -> tuple[range, ...]:
    """For each binding, the bytes that the kernel may touch."""
    return kernel.byte_ranges or tuple(range(x.type.nbytes) for x in kernel.bindings)


def windows(kernel: Kernel, limit: int) -> list[list[range]]:
    """For each binding, the spans of bytes through which it is bound."""
    return [_covering(touched, limit) for touched in byte_ranges(kernel)]


def _covering(touched: range, limit: int) -> list[range]:
    size = limit if len(touched) <= limit else limit - limit % ALIGNMENT
    return [range(start, min(start + size, touched.stop)) for start in touched[::size]]
