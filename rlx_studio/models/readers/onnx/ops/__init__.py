"""Translations of the ONNX ops that run on the device. Each module adds its own to `OPS`."""

from rlx_studio.models.readers.onnx.ops import (  # noqa: F401
    attention,
    elementwise,
    grid_sample,
    indexing,
    layout,
    matmul,
    modulo,
    norms,
    quantised,
    recurrent,
    reductions,
    resize,
    sequences,
    spatial,
    transformer,
)
from rlx_studio.models.readers.onnx.ops.table import OPS, OpContext

__all__ = ["OPS", "OpContext"]
