"""Canonical norms, from the ways in which they are spelled out."""

from rlx_studio.compiler.passes.canonical.terms import Values, rewrites, scalar
from rlx_studio.ir.builder import Value
from rlx_studio.ir.pattern import call, op, var
from rlx_studio.ir.primitives import Reduce

_X, _GAIN = var("x"), var("gain")
_INVERSE_ROOT = call("rsqrt", op(Reduce("mean"), _X * _X) + var("eps")).named("inverse")


@rewrites(_X * (_INVERSE_ROOT * _GAIN) | _X * _GAIN * _INVERSE_ROOT)
def gain_last(m: Values) -> Value | None:
    """A gain that is x, or an inverse root, would match again in its new place, for ever."""
    if m.gain == m.x or _INVERSE_ROOT.capture(m.gain):
        return None
    return m.x * m.inverse * m.gain


@rewrites(op(Reduce("sum"), _X) / var("count"))
def divided_sum(m: Values) -> Value | None:
    return m.x.reduce("mean") if scalar(m.count) == m.x.shape[-1] else None
