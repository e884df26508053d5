"""Stage recording, with the source line that added each stage, for error messages."""

import inspect
import traceback
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

from rlx_studio.errors import StudioError
from rlx_studio.flow.emit import Emit, FlowStage
from rlx_studio.ir.builder import Value


def chained(stages: Iterable[FlowStage], scope: str = "") -> FlowStage:
    """One stage that emits several in turn, inside a scope if one is named."""
    recorded = tuple(map(_recorded, stages))

    def stage(emit: Emit, x: Value | None) -> Value | None:
        with emit.module.scope(scope):
            for inner in recorded:
                x = inner(emit, x)
        return x

    return stage


def transform(kind: str, function: Callable[[Emit, Value], Value]) -> FlowStage:
    """A stage that needs an active value."""

    def stage(emit: Emit, x: Value | None) -> Value:
        if x is None:
            raise StudioError(f"{kind} needs an active value: declare an input first")
        return function(emit, x)

    return stage


class Stages:
    """Each method appends a stage and returns `self`. Nodes are made when the flow builds."""

    def __init__(self) -> None:
        self._stages: list[FlowStage] = []

    def stage(self, stage: FlowStage) -> Self:
        self._stages.append(_recorded(stage))
        return self

    def _then(self, kind: str, function: Callable[[Emit, Value], Value], scope: str = "") -> Self:
        return self.stage(chained([transform(kind, function)], scope))

    def _aside(self, effect: Callable[[Emit], object]) -> Self:
        """Append a stage that leaves `x` alone, and needs none."""

        def stage(emit: Emit, x: Value | None) -> Value | None:
            effect(emit)
            return x

        return self.stage(stage)


class Line(NamedTuple):
    file: str
    number: int


def lines_behind(error: BaseException) -> Iterator[Line]:
    """An error's traceback, outermost first, with the line that recorded each stage in it."""
    for frame, number in traceback.walk_tb(error.__traceback__):
        if frame.f_code is _Recorded.__call__.__code__:
            yield from filter(None, [frame.f_locals["self"].line])
        else:
            yield Line(frame.f_code.co_filename, number)


@dataclass(frozen=True)
class _Recorded:
    stage: FlowStage
    line: Line | None

    def __call__(self, emit: Emit, x: Value | None) -> Value | None:
        result: object = self.stage(emit, x)
        if result is None or (isinstance(result, Value) and result.builder is emit.module):
            return result
        got = "one from another build" if isinstance(result, Value) else type(result).__name__
        raise StudioError(f"a stage must return a FlowValue or None, not {got}")


def _recorded(stage: FlowStage) -> _Recorded:
    if isinstance(stage, _Recorded):
        return stage
    if not callable(stage):
        hint = "; call its build()" if isinstance(stage, Stages) else ""
        raise StudioError(f"a stage is a function of (emit, x), not {type(stage).__name__}{hint}")
    return _Recorded(stage, _calling_line())


def _calling_line() -> Line | None:
    """The nearest caller outside Studio, unless a stage that is being emitted is nearer."""
    frame = inspect.currentframe()
    while frame and frame.f_code is not _Recorded.__call__.__code__:
        if not frame.f_globals.get("__name__", "").startswith("rlx_studio."):
            return Line(frame.f_code.co_filename, frame.f_lineno)
        frame = frame.f_back
    return None
