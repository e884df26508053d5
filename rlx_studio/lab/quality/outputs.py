"""The quality of a model that reads no text: how far each of its outputs moves, on given inputs."""

from dataclasses import dataclass
from threading import Event
from typing import NamedTuple

import numpy as np

from rlx_studio.ir.backend import reference
from rlx_studio.ir.types import Array
from rlx_studio.lab.context import Context
from rlx_studio.lab.numerics.error_metric import array_error
from rlx_studio.lab.quality.scorer import weight_bytes
from rlx_studio.lab.quality.text import require_own_weights
from rlx_studio.lab.studies.study import Progress, Steps
from rlx_studio.lab.trial import empty_states
from rlx_studio.profile.compile_profile import CompileProfile
from rlx_studio.runtime import jobs


class OutputSimilarity(NamedTuple):
    name: str
    error: float
    """The largest difference, as a fraction of the reference's largest value."""
    cosine: float


@dataclass(frozen=True)
class OutputQuality:
    outputs: tuple[OutputSimilarity, ...]
    weight_bytes: int
    formats: dict[str, int]
    """The bytes of the weights in each format."""
    adapter: str


def compare_outputs(context: Context, profile: CompileProfile, _: Event) -> Steps[OutputQuality]:
    require_own_weights(context.model)
    yield Progress(0, "running the profile")
    program = context.runnable(context.hir, profile)
    got = context.call(jobs.run, program, context.inputs)
    yield Progress(0.5, "computing the reference")
    expected = reference().evaluate(context.hir, {**context.inputs, **empty_states(context.hir)}, 0)
    outputs = tuple(
        OutputSimilarity(name, array_error(got[name], values), _cosine(got[name], values))
        for name, values in expected.items()
    )
    formats = weight_bytes(program)
    return OutputQuality(outputs, sum(formats.values()), formats, str(context.adapter))


def _cosine(got: Array, expected: Array) -> float:
    """Over the elements that the reference does not mask with an infinity."""
    a, b = (x[np.isfinite(expected)].astype(np.float64) for x in (got, expected))
    norms = np.linalg.norm(a) * np.linalg.norm(b)
    return float(a @ b / norms if norms else np.array_equal(a, b))
