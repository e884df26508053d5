"""A graph that grows a node at a time. ONNX Runtime runs each node as it is added."""

import math
import random
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from rlx_studio.ir.types import Array

TOLERANCE = 1e-4
"""Of a float that rounding has touched, relative to `scale`. Every other value must be equal."""

_ROUNDING, _MAX_DRIFT = 3e-7, TOLERANCE / 5
_MAX_VALUES, _LARGEST_FLOAT = 4096, 1e4

_OPTIONS = onnxruntime.SessionOptions()
_OPTIONS.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
_OPTIONS.intra_op_num_threads, _OPTIONS.log_severity_level = 1, 4


class UnfitError(Exception):
    """The node is not valid here, or has no one right answer."""


class Tensor(NamedTuple):
    name: str
    values: Array
    nudged: Array | None = None
    """What other roundings might have given. None if there is one right value."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.values.shape)

    @property
    def rank(self) -> int:
        return int(self.values.ndim)

    @property
    def is_float(self) -> bool:
        return bool(self.values.dtype.kind == "f")


Operand = Tensor | Array | None


def scale(values: Array) -> float:
    return max(1.0, float(np.abs(values).max()))


class Draft:
    def __init__(self, seed: int) -> None:
        self.random, self.noise = random.Random(seed), np.random.default_rng(seed)
        self.opset = self.random.choice([7, 9, 10, 11, 12, 13, 14, 17, 18, 19, 20, 21, 23])
        self.whole = self.opset >= 12 and self.chance(0.3)
        """Whether the graph holds no floats."""
        self.pool: list[Tensor] = []
        self.results: list[Tensor] = []
        self.inputs: dict[str, Array] = {}
        self._nodes: list[onnx.NodeProto] = []
        self._initializers: list[onnx.TensorProto] = []
        self._count = 0

    def chance(self, probability: float = 0.5) -> bool:
        return self.random.random() < probability

    def lengths(self, rank: int) -> list[int]:
        return self.random.choices([*[1, 2, 3, 4, 5, 7, 8, 12] * 3, 32, 67], k=rank)

    def fresh(self, shape: Sequence[int], dtype: Any = np.float32) -> Tensor:
        values: Array
        if np.dtype(dtype).kind == "f":
            values = self.noise.standard_normal(shape)
        elif np.dtype(dtype).kind == "b":
            values = self.noise.integers(2, size=shape)
        else:  # Close together and far from 0, so that a float would not tell them apart.
            centre = self.random.choice([0, 0, 0, 0, 3000, 2**24, -(2**25)])
            values = centre + self.noise.integers(-9, 10, size=shape)
        return self.leaf(np.asarray(values, dtype))

    def leaf(self, values: Array, given: float = 0.55) -> Tensor:
        """An input, an initializer or a Constant node."""
        name = self._name()
        if self.chance(given):
            self.inputs[name] = values
        elif self.chance() or self.opset < 9:
            self._initializers.append(numpy_helper.from_array(values, name))
        else:
            value = numpy_helper.from_array(values)
            self._nodes.append(helper.make_node("Constant", [], [name], value=value))
        return Tensor(name, values)

    def pick(
        self, kinds: str = "fi", rank: int = 0, fits: Callable[[Tensor], bool] = lambda _: True
    ) -> Tensor:
        """A tensor of one of NumPy's kinds and of this rank or more, most often a recent one."""
        if not (kinds := kinds.replace("f", "") if self.whole else kinds):
            raise UnfitError
        found = [
            x for x in self.pool if x.values.dtype.kind in kinds and x.rank >= rank and fits(x)
        ]
        if found and self.chance(0.92):
            return found[-1] if self.chance() else self.random.choice(found)
        types = {"f": ["f4"] * 4, "i": ["i8", "i8", "i4"], "b": ["?"]}
        dtype = self.random.choice([dtype for kind in kinds for dtype in types[kind]])
        self.pool.append(self.fresh(self.lengths(self.random.randint(rank, max(rank, 4))), dtype))
        return self.pool[-1]

    def exact(self, kinds: str = "fi", rank: int = 0) -> Tensor:
        """An operand for an op that jumps, where a rounding could change the answer."""
        return self.pick(kinds, rank, lambda x: x.nudged is None)

    def beside(self, x: Tensor, shape: Sequence[int] | None = None, exact: bool = False) -> Tensor:
        """A tensor of x's type that broadcasts to the shape, which is by default x's."""
        shape = x.shape if shape is None else shape
        found = [
            y
            for y in self.pool
            if y.values.dtype == x.values.dtype
            and y.rank <= len(shape)
            and all(n in (1, m) for n, m in zip(y.shape[::-1], shape[::-1], strict=False))
            and (y.nudged is None or not exact)
        ]
        if found and self.chance(0.6):
            return self.random.choice(found)
        tail = shape[self.random.randint(0, len(shape)) :]
        return self.fresh([1 if self.chance(0.2) else n for n in tail], x.values.dtype)

    def add(self, op: str, *operands: Operand, rounds: bool = True, **attributes: Any) -> Tensor:
        return self.add_many(op, 1, *operands, rounds=rounds, **attributes)[0]

    def add_many(
        self, op: str, count: int, *operands: Operand, rounds: bool = True, **attributes: Any
    ) -> list[Tensor]:
        """An array is a constant operand. With `rounds`, float results are not exact."""
        given = [self.leaf(x, given=0) if isinstance(x, np.ndarray) else x for x in operands]
        names = [self._name() for _ in range(count)]
        node = helper.make_node(op, [x.name if x else "" for x in given], names, **attributes)
        feed = {x.name: x.values for x in given if x}
        try:
            alone = self._model([node], feed, [onnx.ValueInfoProto(name=x) for x in names])
            session = onnxruntime.InferenceSession(alone.SerializeToString(), _OPTIONS)
            results = [Tensor(*x) for x in zip(names, session.run(None, feed), strict=True)]
        except Exception as error:  # Its errors share no other base.
            raise UnfitError from error
        if not all(0 < x.values.size <= _MAX_VALUES for x in results):
            raise UnfitError
        tensors = [x for x in operands if isinstance(x, Tensor)]
        if results[0].is_float and (rounds or any(x.nudged is not None for x in tensors)):
            nudged = session.run(None, feed | {x.name: self._nudged(x) for x in tensors})
            results = [x._replace(nudged=y) for x, y in zip(results, nudged, strict=True)]
            # Beside a huge operand, a runtime may lose a small one and not waver at all.
            huge = rounds and any(x.is_float and scale(x.values) > _LARGEST_FLOAT for x in tensors)
            if huge or not all(map(_is_steady, results)):
                raise UnfitError
        self._nodes.append(node)
        self.results += results
        self.pool += [x for x in results if _fits_32_bits(x) or self.chance(0.02)]
        return results

    def finish(self) -> tuple[onnx.ModelProto, list[Tensor]]:
        """The model and its outputs: what nothing reads, and some of what is read too."""
        read = {name for node in self._nodes for name in node.input}
        kept = {x.name for x in self.pool}
        outputs = [
            x for x in self.results if x.name in kept and (x.name not in read or self.chance(0.12))
        ]
        ends = [_declared(x.name, x.values) for x in outputs]
        model = self._model(self._nodes, self.inputs, ends)
        model.graph.initializer.extend(self._initializers)
        return model, outputs

    def _nudged(self, x: Tensor) -> Array:
        values = x.values if x.nudged is None else x.nudged
        if not x.is_float:
            return values
        size = np.abs(values) + scale(values) / 10
        nudge = _ROUNDING * size * self.noise.choice([-1, 1], x.shape)
        return np.asarray(values + nudge, values.dtype)

    def _model(
        self,
        nodes: list[onnx.NodeProto],
        inputs: dict[str, Array],
        outputs: list[onnx.ValueInfoProto],
    ) -> onnx.ModelProto:
        graph = helper.make_graph(nodes, "g", [_declared(*x) for x in inputs.items()], outputs)
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def _name(self) -> str:
        self._count += 1
        return f"t{self._count}"


def _declared(name: str, values: Array) -> onnx.ValueInfoProto:
    element = helper.np_dtype_to_tensor_dtype(values.dtype)
    return helper.make_tensor_value_info(name, element, values.shape)


def _is_steady(x: Tensor) -> bool:
    size = scale(x.values)
    finite = math.isfinite(x.values.sum()) and size < _LARGEST_FLOAT
    return finite and bool(np.abs(x.values - x.nudged).max() < _MAX_DRIFT * size)


def _fits_32_bits(x: Tensor) -> bool:
    return x.values.dtype != np.int64 or bool((x.values == x.values.astype(np.int32)).all())
