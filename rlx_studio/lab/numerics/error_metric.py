"""The error metric: how far one array is from another."""

import math
from collections.abc import Mapping

import numpy as np

from rlx_studio.ir.types import Array

EXACT = 1e-4
"""What float32 arithmetic may differ by from float64."""

_LEAST_MASK = 2**13
"""Just under 1e4, the mildest mask in common use."""
_MASK_GAP = 2**5


def relative_error(outputs: Mapping[str, Array], expected: Mapping[str, Array]) -> float:
    """The error of the worst output, each on its own scale."""
    return max((array_error(outputs[name], x) for name, x in expected.items()), default=0.0)


def array_error(got: Array, expected: Array) -> float:
    """The largest difference, as a fraction of the expected `magnitude`, or of a mask's own.

    An infinity matches its like, and a NaN matches nothing. Integers that differ at all give 1.
    """
    if np.asarray(expected).dtype.kind != "f":
        return float(np.any(got != expected))
    wanted = np.asarray(expected, np.float64)
    with np.errstate(invalid="ignore", over="ignore"):
        alike = (got == wanted) | (np.isinf(got) & (got == wanted.astype(np.float32)))
        apart = np.abs(got - wanted) / np.maximum(np.abs(wanted), magnitude(wanted) or 1)
    error = float(np.max(apart, initial=0, where=~alike))
    return math.inf if math.isnan(error) else error


def magnitude(values: Array) -> float:
    """The largest finite size, leaving out masks: huge values of one sign, far from all others."""
    finite = values[np.isfinite(values) & (values != 0)]
    sizes = np.abs(finite)
    if sizes.max(initial=0) >= _LEAST_MASK:
        sizes = np.sort(sizes)
        gaps = (sizes[1:] >= _LEAST_MASK) & (sizes[1:] / _MASK_GAP > sizes[:-1])
        for largest in sizes[:-1][gaps]:
            if np.ptp(np.sign(finite[np.abs(finite) > largest])) == 0:
                return float(largest)
    return float(sizes.max(initial=0))
