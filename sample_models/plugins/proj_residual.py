"""A plug-in with a merge. Try it: rlx-studio smollm2-135m --plugin proj_residual.py

Studio puts a residual add in the launch of the norm after it. This class puts it in the epilogue
of the projection before it, and leaves the norm a launch of its own.
"""

from rlx_studio.plugin import MatMul, Sketch, Value, merge, once, op, var


def exemplar(s: Sketch) -> Value:
    x = s.tokens(3)
    return s.norm(x + s.linear(x, "proj"))


proj_residual = merge(
    "ProjResidual",
    "A residual add runs in the epilogue of the projection before it.",
    once(op(MatMul)) + var("residual"),
    exemplar,
)
