"""Translations of the ONNX ops that run on the device. Each module adds its own to `OPS`."""

from rlx_studio.models.readers.onnx.ops import (  # noqa: F401
    elementwise,
    indexing,
    layout,
    matmul,
    modulo,
    norms,
    reductions,
    resize,
    spatial,
)
from rlx_studio.models.readers.onnx.ops.table import OPS, OpContext

__all__ = ["OPS", "OpContext"]
