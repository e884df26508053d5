"""The public API for plug-ins, which add fusion classes. It keeps working in later releases.

docs/extending.md describes them, and sample_models/plugins/ has two plug-ins to copy from.
"""

from rlx_studio.compiler.classes.patterns import once
from rlx_studio.compiler.fusion.exemplar import Sketch
from rlx_studio.compiler.plugin_class import merge, rewrite
from rlx_studio.ir.builder import Value
from rlx_studio.ir.composites import Attention, LayerNorm, RmsNorm, Rope, Softmax
from rlx_studio.ir.pattern import Captures, call, op, var
from rlx_studio.ir.primitives import Gather, MatMul, Reduce
from rlx_studio.lab.plugins import load_plugins

__all__ = [
    "Attention",
    "Captures",
    "Gather",
    "LayerNorm",
    "MatMul",
    "Reduce",
    "RmsNorm",
    "Rope",
    "Sketch",
    "Softmax",
    "Value",
    "call",
    "load_plugins",
    "merge",
    "once",
    "op",
    "rewrite",
    "var",
]
