"""Translation of an ONNX graph to HIR, for one set of input shapes."""

from collections import ChainMap
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np
import onnx

from rlx_studio.errors import StudioError
from rlx_studio.ir.builder import Builder, Value
from rlx_studio.ir.graph import Graph
from rlx_studio.ir.leaves import Input, Leaf
from rlx_studio.ir.rewrite import live_nodes, rewrite
from rlx_studio.ir.types import Array, ShapeError, Type
from rlx_studio.models.readers import integers
from rlx_studio.models.readers.onnx.constant_folding import ConstantEvaluator
from rlx_studio.models.readers.onnx.definitions import (
    BY_DEFINITION,
    definition,
    evaluate,
    opset_of,
    result_types,
)
from rlx_studio.models.readers.onnx.ops import OPS, OpContext
from rlx_studio.models.readers.onnx.scopes import scoped_names
from rlx_studio.models.readers.onnx.storage import OnnxFile
from rlx_studio.models.readers.onnx.tensors import (
    Tensor,
    UnsupportedError,
    host_type,
    lift,
    numpy_type,
    unsupported,
)


class _Named(NamedTuple):
    """What a name in the file stands for."""

    tensor: Tensor
    dtype: np.dtype[Any]
    """As the file has it, which may be wider or narrower than what the graph computes in."""

    @classmethod
    def of(cls, tensor: Tensor, dtype: np.dtype[Any] | None = None) -> "_Named":
        is_plain = dtype is None or isinstance(tensor, np.ndarray)
        return cls(tensor, host_type(tensor) if is_plain else np.dtype(dtype))


Names = MutableMapping[str, _Named]


def translate(
    file: OnnxFile, name: str, inputs: Mapping[str, Type | Array], guarded: bool
) -> Graph:
    """An input that is given as an array is a constant of the graph.

    A `guarded` graph has more outputs, which tell whether an integer overflowed.
    """
    builder, graph = Builder(name), file.model.graph
    translator = _Translator(file, builder)
    declared = {x.name: x.type.tensor_type.elem_type for x in graph.input}
    names: Names = {
        key: _Named(builder.input(key, x) if isinstance(x, Type) else x, numpy_type(declared[key]))
        for key, x in inputs.items()
    }
    translator.add_initializers(graph, names)
    for node, (scope, role) in zip(graph.node, scoped_names(graph.node), strict=True):
        start = len(builder.nodes)
        with _blaming(file, _title(node)):
            translator.add(node, names, opset_of(file.model))
        for new in builder.nodes[start:]:
            own = new.name if isinstance(new.op, Leaf) else role
            builder.nodes[new.id] = new._replace(scope=scope, name=own)
    outputs = {}
    for output in graph.output:
        with _blaming(file, f"output {output.name!r}"):
            outputs[output.name] = lift(builder, _find(names, output.name).tensor, output.name)
    if guarded:
        live = _live(builder.finish(outputs))
        outputs |= integers.overflow_flags(
            builder, {x: y for x, y in translator.wide.items() if x in live}
        )
    return _without_unread_nodes(builder.finish(outputs))


class _Translator:
    def __init__(self, file: OnnxFile, builder: Builder) -> None:
        self._file = file
        self._builder = builder
        self.wide: dict[int, integers.WideInteger] = {}

    def add_initializers(self, graph: onnx.GraphProto, names: Names) -> None:
        for proto in graph.initializer:
            with _blaming(self._file, f"initializer {proto.name!r}"):
                names[proto.name] = _Named(self._file.tensor(proto), numpy_type(proto.data_type))

    def add(self, node: onnx.NodeProto, names: Names, opset: int) -> None:
        operands = [_find(names, name) if name else None for name in node.input]
        results = self._results(node, operands, names, opset)
        if any(node.output[len(results) :]):
            raise unsupported(f"its output {node.output[-1]!r}")
        names.update(zip(node.output, results, strict=False))

    def _results(
        self, node: onnx.NodeProto, named: list[_Named | None], names: Names, opset: int
    ) -> Sequence[_Named]:
        kind, attributes = node.op_type, {x.name: _attribute(x) for x in node.attribute}
        operands = [x.tensor if x else None for x in named]
        types = [x.dtype if x else None for x in named]
        known = all(x is None or isinstance(x, np.ndarray) for x in operands)
        if kind == "Constant" and "value" in attributes:
            value = self._file.tensor(attributes["value"])
            array = value if isinstance(value, np.ndarray) else value.load()
            return [_Named.of(np.asarray(array, numpy_type(attributes["value"].data_type)))]
        if kind == "If":
            if not known:
                raise unsupported("a condition that is computed when the graph runs")
            branch = attributes["then_branch" if operands[0] else "else_branch"]
            inner = ChainMap({}, names)
            self.add_initializers(branch, inner)
            return self._inline(branch.node, inner, [x.name for x in branch.output], opset)
        if kind in BY_DEFINITION:
            body = definition(node, operands, opset)
            pairs = zip(body.input, operands, strict=False)
            given = {x: _Named.of(y) for x, y in pairs if y is not None}
            wanted = [
                x if y else body.output[0] for x, y in zip(body.output, node.output, strict=False)
            ]
            inlined = self._inline(body.node, given, wanted, opset_of(body) or opset)
            return list(
                map(_Named.of, (x.tensor for x in inlined), result_types(node, types, opset))
            )
        context = OpContext(self._builder, opset, len(node.output), types, self.wide)
        if known:
            return [_Named.of(x) for x in _folded(node, context, operands, attributes)]
        if kind not in OPS:
            raise unsupported(f"{kind} on values that are computed when the graph runs")
        start = len(self._builder.nodes)
        made = OPS[kind](context, operands, attributes)
        results = list(map(_Named.of, made, result_types(node, types, opset)))
        self._mark_wide(node, start, str(types[0]), str(results[0].dtype))
        return results

    def _mark_wide(self, node: onnx.NodeProto, start: int, operand: str, result: str) -> None:
        """An int32 wraps in every runtime, but how a reduction of them overflows is open."""
        doubles = node.op_type.startswith("Cast") and "float64" in (operand, result)
        if result == "int64" or doubles or node.op_type.startswith("Reduce"):
            wide = integers.WideInteger(f"{self._file.path.name}: {_title(node)}", doubles)
            self.wide |= dict.fromkeys(range(start, len(self._builder.nodes)), wide)

    def _inline(
        self, nodes: Sequence[onnx.NodeProto], names: Names, outputs: list[str], opset: int
    ) -> list[_Named]:
        for node in nodes:
            self.add(node, names, opset)
        return [_find(names, name) for name in outputs]


def _folded(
    node: onnx.NodeProto, context: OpContext, operands: Sequence[Any], attributes: Mapping[str, Any]
) -> Sequence[Tensor]:
    """The op's own function decides, unless it has none or that does not take these operands:
    empty ones, for example."""
    if node.op_type in OPS:
        folder = ConstantEvaluator()
        with suppress(UnsupportedError, ShapeError), np.errstate(all="ignore"):
            results = OPS[node.op_type](
                context._replace(builder=folder, wide=()), operands, attributes
            )
            types = result_types(node, context.types, context.opset)
            if len(results) >= len(types):
                return [
                    np.asarray(folder.arrays[x.id], dtype) if isinstance(x, Value) else x
                    for x, dtype in zip(results, types, strict=False)
                ]
    return evaluate(node, operands, context.opset)


def _title(node: onnx.NodeProto) -> str:
    return f"{node.op_type} node {node.name or ', '.join(node.output[:1])!r}"


def _find(names: Names, name: str) -> _Named:
    if name not in names:
        raise StudioError(f"no earlier node gives {name!r}")
    return names[name]


def _attribute(attribute: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    return value.decode() if isinstance(value, bytes) else value


@contextmanager
def _blaming(file: OnnxFile, part: str) -> Iterator[None]:
    try:
        yield
    except StudioError as error:
        raise StudioError(f"{file.path.name}: {part}: {error}") from None
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise StudioError(f"{file.path.name}: {part} is malformed: {error}") from error


def _live(graph: Graph) -> set[int]:
    return live_nodes(graph, (node.id for node in graph.nodes if isinstance(node.op, Input)))


def _without_unread_nodes(graph: Graph) -> Graph:
    """Much of an export exists only to be asked for its shape."""
    live = _live(graph)
    return rewrite(
        graph,
        lambda new, node, _: (
            new.keep(node._replace(origin=(len(new.nodes),))) if node.id in live else None
        ),
    )
