"""Placeholders for the weights and state of a layer that stands in for others.

Passes derive weights and state from these as from any, names included. `filled` then gives what
they would have derived in any one layer. No pass can read values that differ between the layers.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, TypeVar, cast

from rlx_studio.ir.graph import Node, Op
from rlx_studio.ir.leaves import Param, State
from rlx_studio.ir.types import Array, Format
from rlx_studio.ir.weights import Rows, Weight

_T = TypeVar("_T", bound=Weight | State)
_MARK = "\0"
_NAME = re.compile(rf"{_MARK}(\d+){_MARK}")


@dataclass(frozen=True)
class Placeholder(Weight):
    node: int
    """The leaf of the lowered graph that it replaces."""
    stored: Format

    @property
    def format(self) -> Format:
        return self.stored

    def load(self) -> Array:
        raise TypeError("a placeholder has no values: it stands for a weight of each layer")


def placeholder(node: Node) -> Op:
    name = f"{_MARK}{node.id}{_MARK}"
    if isinstance(node.op, Param):
        return Param(Placeholder(name, node.shape, node.id, node.op.weight.format))
    return replace(node.op, name=name) if isinstance(node.op, State) else node.op


def filled(recipe: _T, leaf: Callable[[int], Op]) -> _T:
    """`leaf` gives the real leaf for a placeholder's node."""
    result: _T = _filled(recipe, leaf)
    return result


def _filled(value: Any, leaf: Callable[[int], Op]) -> Any:
    match value:
        case Placeholder():
            return _real(leaf(value.node))
        case str() if _MARK in value:
            return _NAME.sub(lambda match: _real(leaf(int(match[1]))).name, value)
        case tuple() if type(value) is tuple:
            return tuple([_filled(part, leaf) for part in value])
        case Rows() if _MARK in value.name:  # A weight in a file has its own way to cut rows.
            return _filled(value.whole, leaf).rows(value.start, value.shape[0])
        case State(encodes=None) if match := _NAME.fullmatch(value.name):
            return leaf(int(match[1]))
        case Weight() | State() if _MARK in value.name:
            return type(value)(*[_filled(getattr(value, x.name), leaf) for x in fields(value)])
    return value


def _real(leaf: Op) -> Weight | State:
    return leaf.weight if isinstance(leaf, Param) else cast(State, leaf)
