"""Every op that can be computed when a graph runs. Each module adds its own to `OPS`."""

from rlx_studio.models.readers.onnx.ops import (  # noqa: F401
    elementwise,
    indexing,
    layout,
    modulo,
    norms,
    products,
    reductions,
    resize,
    spatial,
)
from rlx_studio.models.readers.onnx.ops.table import OPS, OpContext

__all__ = ["OPS", "OpContext"]
