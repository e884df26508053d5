"""RoPE rows: the cosines and sines for one step's positions."""

import numpy as np

from rlx_studio.errors import StudioError
from rlx_studio.flow.decoder.specs import FLOW_ROPE, RopeSpec
from rlx_studio.flow.emit import Emit
from rlx_studio.ir.builder import Value
from rlx_studio.limits import HOST_VALUES


def rope_rows(emit: Emit, count: int, rope: RopeSpec = FLOW_ROPE) -> tuple[Value, Value]:
    """The rows for `count` tokens from the step's position. They are read once for all layers."""
    if rope.frequencies:
        return _own_rows(emit, count, rope, "cos"), _own_rows(emit, count, rope, "sin")
    cos, sin = emit.state.rope_cos, emit.state.rope_sin
    if cos is None or sin is None:
        raise StudioError("attention needs an earlier rope_tables stage")
    return emit.step_rows(cos, count, "rope_cos"), emit.step_rows(sin, count, "rope_sin")


def _own_rows(emit: Emit, count: int, rope: RopeSpec, function: str) -> Value:
    name, positions = f"{rope.name}_{function}", max(count, emit.state.cache_rows)

    def read(frequencies: tuple[float, ...], name: str) -> Value:
        HOST_VALUES.check(positions * len(frequencies), f"{name}, of {positions} positions,")
        table = rope.gain * getattr(np, function)(np.outer(np.arange(positions), frequencies))
        return emit.step_rows(emit.synth_param(name, table), count, name)

    if name not in emit.state.named:
        if rope.short_context is None or positions <= rope.short_context:
            rows = read(rope.frequencies, name)
        elif count > rope.short_context:
            rows = read(rope.long_frequencies, name)
        else:
            short = emit.position().map("le", rope.short_context - count, name="short_context")
            tables = read(rope.frequencies, name), read(rope.long_frequencies, f"long_{name}")
            rows = short.map("where", *tables, name=name)
        emit.set_named(name, rows)
    return emit.named(name)
