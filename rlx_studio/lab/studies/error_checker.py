"""The accuracy of one graph under many profiles."""

import math
import uuid
from dataclasses import replace

from rlx_studio.compiler.compilation import Compilation
from rlx_studio.errors import StudioError
from rlx_studio.ir.program import Launch
from rlx_studio.lab.measurement import Accuracy
from rlx_studio.lab.numerics.assessment import Assessment, assess, first_wrong_launch
from rlx_studio.lab.studies.rig import Rig
from rlx_studio.lab.trial import Prompt


def check_max_error(max_error: float | None) -> None:
    if max_error is not None and not 0 < max_error < math.inf:
        raise StudioError(f"the error bound must be a number above 0, not {max_error}")


class ErrorChecker:
    """Its verdicts share the reference's answer, which is the slow part."""

    def __init__(self, rig: Rig, compilation: Compilation) -> None:
        prompt = Prompt.before(rig.model, rig.workload)
        self._rig = rig
        self._trial = replace(rig.trial(compilation), key=uuid.uuid4(), prompt=prompt)

    def accuracy(self, compilation: Compilation, max_error: float | None = None) -> Accuracy:
        return self.verdict(compilation, max_error, by_layer=False).accuracy

    def verdict(
        self, compilation: Compilation, max_error: float | None, by_layer: bool
    ) -> Assessment:
        standard = self._rig.standard(compilation, max_error)
        return self._rig.call(assess, self._trial, compilation.program, standard, by_layer)

    def first_wrong_launch(self, compilation: Compilation) -> Launch | None:
        """One whose code does not compute what the compiler asked of it."""
        found = self._rig.call(first_wrong_launch, self._trial, compilation.program)
        return compilation.program.launches[found[0]] if found else None
