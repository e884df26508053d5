"""How far outputs are from the reference, and how far they are allowed to be."""

import math
from collections.abc import Mapping

import numpy as np

from rlx_studio.ir.types import Array
from rlx_studio.profile.compile_profile import CompileProfile

_BOUND_FOR_COMPUTE = {"f32": 1e-4, "f16": 1e-2, "bf16": 5e-2}
_BOUND_FOR_MIXED = {"none": 0.0, "auto": 2e-2}


def error_bound(profile: CompileProfile) -> float:
    return _BOUND_FOR_COMPUTE[profile.precision.compute] + _BOUND_FOR_MIXED[profile.precision.mixed]


def relative_error(outputs: Mapping[str, Array], expected: Mapping[str, Array]) -> float:
    """The largest difference, as a fraction of its output's largest expected value."""
    worst = 0.0
    for name, values in expected.items():
        wanted = np.asarray(values, np.float64)
        error = float(np.abs(outputs[name] - wanted).max() / (np.abs(wanted).max() or 1))
        worst = max(worst, math.inf if math.isnan(error) else error)
    return worst
