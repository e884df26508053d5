"""An ONNX graph as HIR, for one set of input shapes."""

from collections import ChainMap
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx

from rlx_studio.errors import StudioError
from rlx_studio.ir.builder import Builder
from rlx_studio.ir.graph import Graph
from rlx_studio.ir.leaves import Input, Leaf
from rlx_studio.ir.rewrite import rewrite
from rlx_studio.ir.types import Array, Type
from rlx_studio.models.onnx.definitions import BY_DEFINITION, definition, evaluate, opset_of
from rlx_studio.models.onnx.ops import OPS, Site
from rlx_studio.models.onnx.scopes import places
from rlx_studio.models.onnx.storage import OnnxFile
from rlx_studio.models.onnx.tensors import Tensor, lift, unsupported

Tensors = MutableMapping[str, Tensor]

_NEVER_FOLDED = ("CastLike", "Dropout", "Identity", "Shape", "Size")
"""Their functions handle known operands too."""


def translate(file: OnnxFile, name: str, inputs: Mapping[str, Type | Array]) -> Graph:
    """An input that is given as an array is a constant of the graph."""
    builder, graph = Builder(name), file.model.graph
    translator = _Translator(file, builder)
    tensors: Tensors = {
        key: builder.input(key, x) if isinstance(x, Type) else x for key, x in inputs.items()
    }
    translator.add_initializers(graph, tensors)
    for node, (scope, role) in zip(graph.node, places(graph.node), strict=True):
        start = len(builder.nodes)
        with _blaming(file, f"{node.op_type} node {node.name or ', '.join(node.output[:1])!r}"):
            translator.add(node, tensors, opset_of(file.model))
        for new in builder.nodes[start:]:
            own = new.name if isinstance(new.op, Leaf) else role
            builder.nodes[new.id] = new._replace(scope=scope, name=own)
    outputs = {}
    for output in graph.output:
        with _blaming(file, f"output {output.name!r}"):
            outputs[output.name] = lift(builder, _find(tensors, output.name), output.name)
    return _without_unread_nodes(builder.finish(outputs))


class _Translator:
    def __init__(self, file: OnnxFile, builder: Builder) -> None:
        self._file = file
        self._builder = builder

    def add_initializers(self, graph: onnx.GraphProto, tensors: Tensors) -> None:
        for proto in graph.initializer:
            with _blaming(self._file, f"initializer {proto.name!r}"):
                tensors[proto.name] = self._file.tensor(proto)

    def add(self, node: onnx.NodeProto, tensors: Tensors, opset: int) -> None:
        operands = [_find(tensors, name) if name else None for name in node.input]
        results = self._results(node, operands, tensors, opset)
        if any(node.output[len(results) :]):
            raise unsupported(f"its output {node.output[-1]!r}")
        tensors.update(zip(node.output, results, strict=False))

    def _results(
        self, node: onnx.NodeProto, operands: list[Tensor | None], tensors: Tensors, opset: int
    ) -> Sequence[Tensor]:
        kind, attributes = node.op_type, {x.name: _attribute(x) for x in node.attribute}
        known = all(x is None or isinstance(x, np.ndarray) for x in operands)
        if kind == "Constant" and "value" in attributes:
            value = self._file.tensor(attributes["value"])
            return [value if isinstance(value, np.ndarray) else value.load()]
        if kind == "If":
            if not known:
                raise unsupported("a condition that is computed when the graph runs")
            branch = attributes["then_branch" if operands[0] else "else_branch"]
            inner = ChainMap({}, tensors)
            self.add_initializers(branch, inner)
            return self._inline(branch.node, inner, [x.name for x in branch.output], opset)
        if kind in BY_DEFINITION:
            body = definition(node, operands, opset)
            given = {x: y for x, y in zip(body.input, operands, strict=False) if y is not None}
            wanted = [
                x if y else body.output[0] for x, y in zip(body.output, node.output, strict=False)
            ]
            return self._inline(body.node, given, wanted, opset_of(body) or opset)
        if known and kind not in _NEVER_FOLDED:
            return evaluate(node, operands, opset)
        if kind not in OPS:
            raise unsupported(f"{kind} on values that are computed when the graph runs")
        return OPS[kind](Site(self._builder, opset, len(node.output)), operands, attributes)

    def _inline(
        self, nodes: Sequence[onnx.NodeProto], tensors: Tensors, outputs: list[str], opset: int
    ) -> list[Tensor]:
        for node in nodes:
            self.add(node, tensors, opset)
        return [_find(tensors, name) for name in outputs]


def _find(tensors: Tensors, name: str) -> Tensor:
    if name not in tensors:
        raise StudioError(f"no earlier node gives {name!r}")
    return tensors[name]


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


def _without_unread_nodes(graph: Graph) -> Graph:
    """Much of an export exists only to be asked for its shape."""
    live = {*graph.outputs, *(node.id for node in graph.nodes if isinstance(node.op, Input))}
    for node in reversed(graph.nodes):
        if node.id in live:
            live.update(node.inputs)
    return rewrite(
        graph,
        lambda new, node, _: (
            new.keep(node._replace(origin=(len(new.nodes),))) if node.id in live else None
        ),
    )
