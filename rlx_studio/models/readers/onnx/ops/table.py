"""The op table. An op's translation is a function, and its signature says how it is called.

Parameters take ONNX's operands in order, and its attributes by name, in snake case; an attribute
with no parameter is refused. So a parameter serves every opset, whichever of the two it was there.
An annotation says what it needs: a `Value` is a node (as is a parameter with no annotation), a
`Known` array must be known on the host and so shapes the graph, and a `Tensor` is left as it is.
A result is `Typed` if no schema of the standard gives its type, and None if it has no translation.
"""

import inspect
import re
from collections.abc import Callable, Collection, Container, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from rlx_studio.errors import StudioError
from rlx_studio.ir.builder import Builder, Value
from rlx_studio.ir.types import Array
from rlx_studio.models.readers.onnx.tensors import Tensor, Typed, UnsupportedError, lift

Known = Array
Result = Tensor | Typed | None
Results = Result | Sequence[Result]
OpFunction = TypeVar("OpFunction", bound=Callable[..., Results])
T = TypeVar("T")


class OpContext(NamedTuple):
    """What a parameter named `context` receives."""

    builder: Builder
    opset: int
    outputs: int
    types: Sequence[np.dtype[Any] | None]
    """What each operand is in the file."""
    wide: Container[int]
    """The nodes that must not wrap."""
    negative_ids: bool = False
    """Whether an input's ids may count from the end of their table."""


class Operator:
    def __init__(self, function: Callable[..., Results]) -> None:
        self._function = function
        self._signature = inspect.signature(function)
        self._parameters = self._signature.parameters
        self._operands = [x for x in self._parameters.values() if x.kind < x.KEYWORD_ONLY]

    def must_know(self, operand: int) -> bool:
        return operand < len(self._operands) and _is_known(self._operands[operand])

    def __call__(
        self, context: OpContext, operands: Sequence[Tensor | None], attributes: Mapping[str, Any]
    ) -> Sequence[Result]:
        options: dict[str, Any] = {"context": context} if "context" in self._parameters else {}
        for name, value in attributes.items():
            key = re.sub("(?<=.)(?=[A-Z])", "_", name).lower()
            if key not in self._parameters and "options" in self._parameters:
                options[name] = value  # They are for the op that this one calls.
                continue
            if key not in self._parameters:
                raise UnsupportedError(f"its attribute {name}")
            parameter = self._parameters[key]
            if parameter.kind is not parameter.KEYWORD_ONLY:
                value = _prepared(context, parameter, np.asarray(value))
            options[key] = value
        last = len(self._operands) - 1
        given = [
            _prepared(context, self._operands[min(i, last)], x) for i, x in enumerate(operands)
        ]
        results = self._function(*given, **options)
        return results if isinstance(results, list) else [cast(Result, results)]


def _is_known(parameter: inspect.Parameter) -> bool:
    return parameter.annotation in (Known, Known | None)


def _prepared(
    context: OpContext, parameter: inspect.Parameter, tensor: Tensor | None
) -> Tensor | None:
    if tensor is None:
        if parameter.default is parameter.empty and parameter.kind != parameter.VAR_POSITIONAL:
            raise StudioError(f"its operand {parameter.name} is missing")
        return None
    if _is_known(parameter):
        if not isinstance(tensor, np.ndarray):
            raise UnsupportedError(f"a computed {parameter.name!r}")
        return tensor
    is_node = parameter.annotation in (Value, Value | None, parameter.empty)
    return lift(context.builder, tensor) if is_node else tensor


OPS: dict[str, Operator] = {}


def op(*names: str) -> Callable[[OpFunction], OpFunction]:
    def register(function: OpFunction) -> OpFunction:
        OPS.update(dict.fromkeys(names, Operator(function)))
        return function

    return register


def ops(**functions: Callable[..., Results]) -> None:
    OPS.update({name: Operator(function) for name, function in functions.items()})


def require(attribute: str, value: T, supported: Collection[T]) -> None:
    if value not in supported:
        raise UnsupportedError(f"{attribute}={value}")


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise StudioError(f"a tensor of rank {rank} has no axis {axis}")
    return int(axis) % rank


def axes_of(axes: Array | Sequence[int] | None, rank: int) -> list[int]:
    """Counted from the front. None means all."""
    return list(range(rank)) if axes is None else [axis_of(x, rank) for x in np.ravel(axes)]
