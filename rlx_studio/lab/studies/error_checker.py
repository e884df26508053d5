"""The error checker: the accuracy of one graph under many profiles."""

import math

from rlx_studio.compiler.compilation import Compilation
from rlx_studio.errors import StudioError
from rlx_studio.ir.program import Launch
from rlx_studio.lab.context import Context
from rlx_studio.lab.measurement import Accuracy
from rlx_studio.lab.numerics.assessment import Assessment, assess, first_wrong_launch


def check_max_error(max_error: float | None) -> None:
    if max_error is not None and not 0 < max_error < math.inf:
        raise StudioError(f"the error bound must be a number above 0, not {max_error}")


class ErrorChecker:
    """Its assessments share the reference's answer, which is the slow part."""

    def __init__(self, context: Context, compilation: Compilation) -> None:
        self._context, self._trial = context, context.trial(compilation)

    def accuracy(self, compilation: Compilation, max_error: float | None = None) -> Accuracy:
        return self.assess(compilation, max_error, by_layer=False).accuracy

    def assess(
        self, compilation: Compilation, max_error: float | None, by_layer: bool
    ) -> Assessment:
        criteria = self._context.criteria(compilation, max_error, by_layer)
        return self._context.call(assess, self._trial, self._context.render(compilation), criteria)

    def first_wrong_launch(self, compilation: Compilation) -> Launch | None:
        """One whose code does not compute what the compiler asked of it."""
        found = self._context.call(
            first_wrong_launch, self._trial, self._context.render(compilation)
        )
        return compilation.program.launches[found[0]] if found else None
