"""One seed's graph, through Studio."""

from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import onnx

from rlx_studio import CompileProfile, Session, StudioError
from rlx_studio.ir.types import Array
from rlx_studio.profile.registry import CLASSES

from .draft import TOLERANCE, Draft, Tensor, scale
from .moves import grown

MAX_REFUSED = 0.02
"""A refusal is no wrong number, but a reader that refused everything would prove nothing."""


class Outcome(NamedTuple):
    verdict: Literal["right", "refused", "wrong"]
    detail: str = ""


def attempt(seed: int, folder: Path, backend: str) -> Outcome:
    draft = grown(seed)
    model, expected = draft.finish()
    onnx.save(model, path := folder / f"{seed}.onnx")
    try:
        with Session(path, backend=backend, isolate=False) as session:
            session.profile = _varied(session.profile, draft)
            outputs = session.run(draft.inputs)
    except StudioError as error:
        return Outcome("refused", str(error))
    except Exception as error:
        return Outcome("wrong", repr(error))
    makers = {name: node.op_type for node in model.graph.node for name in node.output}
    for tensor in expected:
        if fault := _fault(outputs[tensor.name], tensor):
            return Outcome("wrong", f"{makers[tensor.name]}'s {tensor.name} {fault}")
    return Outcome("right")


def _varied(profile: CompileProfile, draft: Draft) -> CompileProfile:
    """In ways that must not change the answer."""
    if draft.chance(0.4):
        for entry in CLASSES:
            profile = profile.with_class(entry.id, not entry.lossy and draft.chance(0.8))
    if draft.whole:  # No format for floats may touch an integer.
        profile = profile.with_setting("precision.mixed", "auto")
        profile = profile.with_setting("precision.compute", "f16")
    return profile


def _fault(actual: Array, expected: Tensor) -> str:
    values = expected.values
    if (actual.dtype, actual.shape) != (values.dtype, values.shape):
        return f"is {actual.dtype}{list(actual.shape)}, not {values.dtype}{list(values.shape)}"
    if expected.nudged is None:
        misses = actual != values
    else:
        misses = ~(np.abs(actual - values) <= TOLERANCE * scale(values))
    return f"holds {actual[misses][0]}, not {values[misses][0]}" if misses.any() else ""
