"""The ladder: every lossy step that a search may take, those that save most for their KL first."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from glob import escape
from itertools import accumulate
from math import prod
from typing import NamedTuple

from rlx_studio.compiler.passes.quantise import Matrix
from rlx_studio.ir.types import BufferType, Format
from rlx_studio.lab.quality.sensitivity import Sensitivity
from rlx_studio.lab.tuning.candidates import Candidate, together
from rlx_studio.profile.compile_profile import CompileProfile
from rlx_studio.profile.fields import WeightStorage
from rlx_studio.profile.weight_mix import ScopedFormat, WeightMix

Saving = Callable[[Matrix, WeightStorage], float]
"""What a format saves on a matrix as it was loaded, in bytes or in milliseconds."""


class Step(NamedTuple):
    """Its saving and its KL are over and above those of the steps before it."""

    change: ScopedFormat | Candidate
    """A format for the matrices of one name, or a setting of the whole model."""
    saving: float
    kl: float


def bytes_saved(matrix: Matrix, format: WeightStorage) -> float:
    shape, loaded = matrix.weight.shape, matrix.weight.format
    return BufferType(shape, loaded).nbytes - BufferType(shape, Format(format)).nbytes


def values_in(found: Iterable[Matrix]) -> int:
    return sum(prod(x.weight.shape) for x in found)


class Ladder:
    """Rung `n` is the profile that takes the first `n` steps. Rung 0 is `base`."""

    def __init__(
        self,
        base: CompileProfile,
        sensitivity: Sensitivity,
        saving: Saving,
        settings: Iterable[Step] = (),
    ) -> None:
        self._base, self._matrices = base, sensitivity.matrices
        self._importance = {x.name: sensitivity.importance(x) for x in self._matrices}
        options: dict[str, dict[WeightStorage, tuple[float, float]]] = {}
        for matrix in self._matrices:
            of_name = options.setdefault(matrix.name, {})
            for format, kl in sensitivity.estimates(matrix, fitted=True):
                saved, lost = of_name.get(format, (0, 0))
                of_name[format] = saved + saving(matrix, format), lost + kl
        steps = [step for each in options.items() for step in _hull(*each)]
        self.steps = sorted([*steps, *settings], key=lambda step: step.kl / step.saving)
        self.kl = list(accumulate((step.kl for step in self.steps), initial=0.0))
        """The estimate at each rung."""
        self.saving = list(accumulate((step.saving for step in self.steps), initial=0.0))

    def settings(self, rung: int) -> list[Candidate]:
        return [x.change for x in self.steps[:rung] if isinstance(x.change, Candidate)]

    def profile(self, rung: int) -> CompileProfile:
        profile = together(*self.settings(rung)).apply(self._base)
        chosen = dict(x.change for x in self.steps[:rung] if isinstance(x.change, ScopedFormat))
        if not chosen:
            return profile
        importance = sorted(x for x in self._importance.items() if x[0] in chosen and x[1])
        mix = WeightMix(tuple(_spelt(chosen, self._matrices)), tuple(importance))
        return replace(profile.with_setting("storage.scales", "fitted"), mix=mix)


def _hull(name: str, options: Mapping[WeightStorage, tuple[float, float]]) -> Iterator[Step]:
    """The formats on the lower convex hull of KL against saving, each as a step from the last."""
    saved, lost = 0.0, 0.0
    while further := [
        Step(ScopedFormat(name, format), saving - saved, max(kl - lost, 0))
        for format, (saving, kl) in options.items()
        if saving > saved * (1 + 1e-9)
    ]:
        yield (step := min(further, key=lambda step: step.kl / step.saving))
        saved, lost = saved + step.saving, lost + step.kl


def _spelt(chosen: Mapping[str, WeightStorage], found: Sequence[Matrix]) -> Iterator[ScopedFormat]:
    """The commonest format for all, and then each exception under every name that it has."""
    formats = {x.name: chosen.get(x.name, WeightStorage.AS_LOADED) for x in found}
    counts = Counter(formats.values()).most_common()
    usual = next((x for x, _ in counts if all(y.fits(x) for y in found)), WeightStorage.AS_LOADED)
    yield ScopedFormat("*", usual)
    named = {name: formats[x.name] for x in found for name in x.names}
    yield from (ScopedFormat(escape(name), x) for name, x in named.items() if x != usual)
