"""Set-up stages: they make the tables and masks that later stages read, and leave `x` alone."""

from typing import Self

import numpy as np

from rlx_studio.flow.decoder.rope import rope_rows
from rlx_studio.flow.emit import Emit
from rlx_studio.flow.hir_module import converted
from rlx_studio.flow.shape import Dim
from rlx_studio.flow.specs import RopeTablesStage
from rlx_studio.flow.stages import Stages
from rlx_studio.ir.builder import Value
from rlx_studio.ir.types import DType

ONES_MASK = "attn_mask"


class Tables(Stages):
    def rope_tables(self, tables: RopeTablesStage) -> Self:
        def define(emit: Emit, x: Value | None) -> Value | None:
            shape = (tables.max_positions, tables.half_dim)
            emit.state.rope_cos = emit.synth_param(tables.cos_key, tables.cos_data, shape)
            emit.state.rope_sin = emit.synth_param(tables.sin_key, tables.sin_data, shape)
            if x is not None and len(x.shape) > 1 and x.shape[1] <= tables.max_positions:
                rope_rows(emit, x.shape[1])  # Here, so that layer 0 is like the others.
            return x

        return self.stage(define)

    def zero_beta(self, length: int) -> Self:
        return self.zero_beta_named("zero_beta", length)

    def zero_beta_named(self, name: str, length: int) -> Self:
        """A vector of zeros, as `emit.named(name)`. Studio's RMS norm does not need one."""

        def define(emit: Emit) -> None:
            emit.set_named(name, emit.synth_zeros(name, length))
            emit.state.zero_beta = emit.state.zero_beta or emit.named(name)

        return self._aside(define)

    def attn_mask_ones(self, batch: Dim, seq: Dim) -> Self:
        """A mask that hides nothing, as `emit.named("attn_mask")`. The vision layers read it."""

        def define(emit: Emit) -> None:
            ones = np.ones((emit.length(batch), emit.length(seq)))
            emit.set_named(ONES_MASK, emit.synth_param(ONES_MASK, ones))

        return self._aside(define)

    def key_mask(self, input_name: str) -> Self:
        """Have each later decoder attention ignore the keys where this input is 0."""

        def bind(emit: Emit) -> None:
            emit.state.key_mask = converted(emit.flow_input(input_name), DType.F32)

        return self._aside(bind)
