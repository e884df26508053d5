"""Each pointwise function over its whole domain."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from rlx_studio.ir.builder import Value
from rlx_studio.ir.functions import FUNCTIONS
from rlx_studio.ir.types import Array, DType
from rlx_studio.lab.selftest.case import CaseBuilder, SelfTestCase, Tolerance

TOLERANCES = {
    name: tolerance
    for names, tolerance in {
        "add sub mul to_f32": Tolerance(1.2e-7),
        "div sqrt rsqrt log sin cos atan finite_bias": Tolerance(1e-6),
        "tan tanh erf": Tolerance(4e-6),
        "exp sigmoid silu softplus": Tolerance(3e-5),
        "gelu gelu_approx ceil_ln2": Tolerance(4e-6, 1e-6),
        "pow": Tolerance(1e-4),
    }.items()
    for name in names.split()
}
"""Every other function is exact."""

LARGEST_DIVISOR = 2.0**126
"""WGSL promises nothing of a division by more."""

_LIMITS, _WORDS = np.finfo(np.float32), np.iinfo(np.int32)
_LANDMARKS = [0, 1e-30, 1e-7, 0.5, 0.9999, 1, 1.0001, 1.5, 2, 2.5, 3, 7, 88, 100, 1e4, 1e12, 1e30]
_SEAMS = [6e-8, 6.1e-5, 0.25, math.pi / 2, math.pi, 65504, 65520, 2**24 + 2, 2**31]
"""Where a function changes its method, or its result's form."""
_NEAREST_TO_A_POLE = 16367173 * 2**72
"""No float is closer to an odd multiple of π / 2."""


def floats(arity: int) -> Array:
    """Of either sign, from the smallest normal float to infinity. One argument gets far more."""
    sizes = [*_LANDMARKS, float(_LIMITS.max), math.inf]
    if arity == 1:
        sizes += [*_SEAMS, _NEAREST_TO_A_POLE, *np.arange(1, 600) / 37]
        sizes += [*np.geomspace(_LIMITS.tiny, 3e38, 300)]
    return np.array([*sizes, *(-size for size in sizes), math.nan], np.float32)


def integers(arity: int) -> Array:
    ends = [_WORDS.min, -(2**24) - 1, -7, -1, 0, 1, 3, 200, _WORDS.max]
    return np.array(ends[2:-1] if arity > 3 else ends, np.int32)


def arguments(name: str, dtype: DType) -> list[Array]:
    """Every combination of the points that each argument is tried at."""
    arity = FUNCTIONS[name].arity
    points = {DType.F32: floats(arity), DType.I32: integers(arity)}.get(dtype, np.arange(2) > 0)
    axes = [points] * arity
    if name == "where":
        axes[0] = np.arange(2) > 0
    elif name == "signed_byte":
        axes[1] = np.arange(4, dtype=np.int32)
    elif name == "div":
        axes[1] = points[~(np.isfinite(points) & (np.abs(points) > LARGEST_DIVISOR))]
    elif name == "to_bits":  # A NaN has many spellings.
        axes[0] = points[~np.isnan(points)]
    return [axis.ravel() for axis in np.meshgrid(*axes)]


def function_checks() -> Iterator[SelfTestCase]:
    """A function's two checks have one shape, so that they share a shader."""
    for name, function in FUNCTIONS.items():
        for dtype in function.takes:
            given = arguments(name, dtype)
            with np.errstate(all="ignore"):
                result = function.evaluate(*given)
            is_finite = np.isfinite([*given, result]).all(axis=0)
            for finite in (True, False):
                if (kept := is_finite == finite).any():
                    draft = CaseBuilder()
                    first, *others = (draft.given(np.resize(x[kept], x.size)) for x in given)
                    yield SelfTestCase(
                        f"{name} of {dtype}" + ("" if finite else ", not finite"),
                        draft.trial(first.map(name, *others)),
                        tolerance=TOLERANCES.get(name, Tolerance()),
                        finite=finite,
                    )


def identity_checks() -> Iterator[SelfTestCase]:
    """A driver that takes every float for finite simplifies these, and is right on all others."""
    identities: dict[str, Callable[[Value], Value]] = {
        "x * 0": lambda x: x * 0,
        "x - x": lambda x: x - x,
        "sqrt(x) * sqrt(x)": lambda x: (root := x.map("sqrt")) * root,
    }
    for name, identity in identities.items():
        draft = CaseBuilder()
        x = draft.given(np.array([-4, math.inf, -math.inf, math.nan], np.float32))
        yield SelfTestCase(
            f"{name}, not finite", draft.trial(identity(x)), tolerance=Tolerance(), finite=False
        )
