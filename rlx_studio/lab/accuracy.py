"""How far outputs are from the reference, and how far they are allowed to be."""

import math
from collections.abc import Iterable, Mapping

import numpy as np

from rlx_studio.compiler.compilation import Compilation
from rlx_studio.compiler.fusion.decision import Status
from rlx_studio.ir.sampling import NEXT_TOKEN
from rlx_studio.ir.types import Array

EXACT = 1e-4

LOSSY_SETTINGS = {
    ("precision.compute", "f16"): 1e-2,
    ("precision.compute", "bf16"): 5e-2,
    ("precision.mixed", "auto"): 2e-2,
    ("storage.weights", "q8_0"): 5e-2,
    ("storage.weights", "q4_0"): 6e-1,
    ("storage.activations", "int8"): 1e-1,
}
LOSSY_CLASSES = {"kv_cache_quant": 5e-2, "sparse_attention": 5e-2}
"""The other lossy classes only move a rounding that one of these, or a setting, has brought in."""


def error_bound(compilation: Compilation) -> float:
    """The sum of the bounds of all that is lossy here."""
    get = compilation.profile.get
    fired = {x.class_id for x in compilation.decisions if x.status is Status.FIRED}
    bounds = [bound for (key, value), bound in LOSSY_SETTINGS.items() if get(key) == value]
    return sum(bounds + [LOSSY_CLASSES[name] for name in fired & LOSSY_CLASSES.keys()]) or EXACT


def compared(outputs: Iterable[str], bound: float) -> list[str]:
    """Logits that are allowed to differ may well draw another token."""
    return [name for name in outputs if name != NEXT_TOKEN or bound <= EXACT]


def relative_error(outputs: Mapping[str, Array], expected: Mapping[str, Array]) -> float:
    """The largest difference, as a fraction of its output's largest finite expected value.

    An infinity matches its like, as in a mask. A NaN matches nothing.
    """
    worst = 0.0
    for name, values in expected.items():
        wanted = np.asarray(values, np.float64)
        with np.errstate(invalid="ignore"):
            apart = np.abs(outputs[name] - wanted).max(initial=0, where=outputs[name] != wanted)
        error = float(apart / (np.abs(wanted).max(initial=0, where=np.isfinite(wanted)) or 1))
        worst = max(worst, math.inf if math.isnan(error) else error)
    return worst
