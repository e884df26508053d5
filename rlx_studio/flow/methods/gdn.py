"""The gated delta rule, over values that a custom stage has prepared."""

import math
from typing import Self

from rlx_studio.errors import StudioError
from rlx_studio.flow.emit import Emit, GdnInputs
from rlx_studio.flow.specs import GdnScanStage
from rlx_studio.flow.stages import Stages
from rlx_studio.flow.weights import require_shape
from rlx_studio.ir.builder import Value
from rlx_studio.ir.primitives import DeltaScan


class GdnScan(Stages):
    def gdn_scan(self, stage: GdnScanStage) -> Self:
        """`x` becomes the scan of `emit.state.gdn`."""

        def scan(emit: Emit, _: Value) -> Value:
            if emit.state.gdn is None:
                raise StudioError("gdn_scan needs an earlier custom stage that sets state.gdn")
            inputs = GdnInputs(*emit.state.gdn)
            require_shape("gdn_scan's q", inputs.q.shape, (None, None, None, stage.state_size))
            if stage.carry_state:
                rows = _carried(emit, inputs, stage.state_key)
            else:
                rows = emit.module.gated_delta_net(*inputs, name="gdn_scan")
            shape = stage.out_shape.lengths(emit.binding)
            return rows if rows.shape == shape else rows.reshape(*shape)

        return self._then("gdn_scan", scan)


def _carried(emit: Emit, inputs: GdnInputs, key: str | None) -> Value:
    """An input cannot be written in place, so the last memory is an output, `{key}_next`."""
    if key is None:
        raise StudioError("gdn_scan needs a state_key to carry its state")
    batch, tokens, heads, size = inputs.q.shape
    start = emit.named(key)
    require_shape(f"the state {key!r}", start.shape, (batch, heads, size, inputs.v.shape[-1]))
    scanned = emit.module.add(DeltaScan(), *inputs, start.transpose(0, 2, 1, 3), name="gdn_scan")
    last = scanned.narrow(1, tokens, size).transpose(0, 2, 1, 3)
    emit.set_named(key, last)
    emit.add_output(f"{key}_next", last)
    return scanned.narrow(1, 0, tokens) * (1 / math.sqrt(size))
