"""Translation of an ONNX graph to HIR, for one set of input shapes."""

from collections import ChainMap
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx

from rlx_studio.errors import StudioError
from rlx_studio.ir.builder import Builder, Value
from rlx_studio.ir.graph import Graph, Node, join_scope
from rlx_studio.ir.leaves import Input, Leaf
from rlx_studio.ir.opaque import Opaque
from rlx_studio.ir.regions import layer_of
from rlx_studio.ir.rewrite import live_nodes, rewrite
from rlx_studio.ir.types import Array, Dims, DType, Type
from rlx_studio.limits import NODES
from rlx_studio.models.readers import empty_outputs, integers
from rlx_studio.models.readers.onnx.calling import called, folded
from rlx_studio.models.readers.onnx.control_flow import CONTROL_FLOW, UnrollingError
from rlx_studio.models.readers.onnx.definitions import (
    BY_DEFINITION,
    definition,
    is_outdated,
    op_name,
    opset_of,
    result_types,
    runs_on_host,
)
from rlx_studio.models.readers.onnx.fallback import box, stand_ins
from rlx_studio.models.readers.onnx.ops import OPS, OpContext
from rlx_studio.models.readers.onnx.scopes import scoped_names
from rlx_studio.models.readers.onnx.shaping import MADE_FROM_SHAPES
from rlx_studio.models.readers.onnx.storage import OnnxFile
from rlx_studio.models.readers.onnx.tensors import (
    SMALL,
    TensorList,
    Typed,
    UnsupportedError,
    lift,
    numpy_type,
)
from rlx_studio.models.readers.scoped_name import ScopedName

Names = MutableMapping[str, Typed]

_MALFORMED = ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError


class TranslationError(StudioError):
    """Says how many nodes were translated, and the shapes that the one that failed met."""

    def __init__(self, message: str, progress: int, shapes: Sequence[Dims]) -> None:
        super().__init__(message)
        self.progress, self.shapes = progress, shapes

    def __reduce__(self) -> tuple[Any, ...]:
        return StudioError, self.args


def translate(
    file: OnnxFile,
    name: str,
    inputs: Mapping[str, Type | Array],
    guarded: bool,
    negative_ids: bool = False,
) -> Graph:
    """An input that is given as an array is a constant of the graph.

    A `guarded` graph has more outputs, which tell whether an integer overflowed.
    """
    builder, graph = Builder(name), file.model.graph
    declared = {x.name: x.type.tensor_type.elem_type for x in graph.input}
    names: Names = {
        key: Typed(builder.input(key, x) if isinstance(x, Type) else x, numpy_type(declared[key]))
        for key, x in inputs.items()
    }
    translator, outputs = _Translator(file, builder, negative_ids), dict[str, Value]()
    try:
        for output, result in zip(graph.output, translator.run(graph, names), strict=True):
            outputs |= _output(builder, output.name, result)
    except StudioError as error:
        message = f"{file.path.name}: {error}"
        raise TranslationError(message, translator.progress, translator.shapes) from error.__cause__
    if guarded:
        live = _live(builder.finish(outputs))
        outputs |= integers.overflow_flags(
            builder, {x: y for x, y in translator.wide.items() if x in live}
        )
    return _without_unread_nodes(builder.finish(outputs))


def _output(builder: Builder, name: str, result: Typed) -> dict[str, Value]:
    if 0 in result.tensor.shape:
        return empty_outputs.marker(builder, name, result.tensor.shape)
    try:
        return {name: lift(builder, result.tensor, name)}
    except UnsupportedError as error:
        return {name: box(builder, Opaque("an output", (), DType.F32, error.what), [result])}


class _Translator:
    def __init__(self, file: OnnxFile, builder: Builder, negative_ids: bool) -> None:
        self._file, self._builder, self._negative_ids = file, builder, negative_ids
        self._declared: dict[str, onnx.TypeProto] = {}
        self._place, self._placed = ScopedName("", ""), len(builder.nodes)
        self._guessed = False
        self.wide: dict[int, integers.WideInteger] = {}
        self.progress, self.shapes = 0, list[Dims]()

    def run(self, graph: onnx.GraphProto, names: Names, scope: str | None = "") -> list[Typed]:
        """The graph's results. With no `scope`, its nodes count as parts of the current one."""
        self._declared |= {x.name: x.type for x in (*graph.value_info, *graph.output)}
        for proto in graph.initializer:
            with _blaming(f"initializer {proto.name!r}"):
                names[proto.name] = Typed(self._file.tensor(proto), numpy_type(proto.data_type))
        outer = self._place
        for node, own in zip(graph.node, scoped_names(graph.node), strict=True):
            if scope is not None:
                is_layer = layer_of(own.scope) is not None and scope in ("then", "else")
                self._move_to(own if is_layer else own._replace(scope=join_scope(scope, own.scope)))
            with _blaming(_title(node)):
                self._add(node, names, opset_of(self._file.model))
        self._move_to(outer)
        return [_find(names, output.name) for output in graph.output]

    def _move_to(self, place: ScopedName) -> None:
        """The nodes that were added since the last move get the place that they were added in."""
        nodes, (scope, role) = self._builder.nodes, self._place
        for new in nodes[self._placed :]:
            own = new.name if isinstance(new.op, Leaf) else role
            nodes[new.id] = new._replace(scope=scope, name=own)
        self._place, self._placed = place, len(nodes)

    def _add(self, node: onnx.NodeProto, names: Names, opset: int) -> None:
        """What follows from a guessed shape may not fit, through no fault of the file."""
        self.progress += 1
        NODES.check(self.progress, "the unrolled graph")
        operands = [_find(names, name) if name else None for name in node.input]
        start = len(self._builder.nodes)
        try:
            results = self._results(node, operands, names, opset)
            for name, result in zip(
                node.output, [*results, *[None] * len(node.output)], strict=False
            ):
                if name and result is None:
                    raise UnsupportedError(f"its output {name!r}")
        except UnsupportedError as error:
            computed = error.results if isinstance(error, UnrollingError) else ()
            results = self._opaque(node, operands, opset, error.what, computed)
        except (StudioError, *_MALFORMED):
            if not self._guessed:
                if op_name(node) not in CONTROL_FLOW:
                    given = (shape for x in operands if x for shape in _lengths(x))
                    self.shapes = [*given, *(x.shape for x in self._builder.nodes[start:])]
                raise
            results = self._opaque(node, operands, opset, "a guessed shape")
        names.update((x, y) for x, y in zip(node.output, results, strict=False) if y)

    def _opaque(
        self,
        node: onnx.NodeProto,
        operands: Sequence[Typed | None],
        opset: int,
        reason: str,
        computed: Sequence[Typed] = (),
    ) -> list[Typed]:
        results = stand_ins(self._builder, node, operands, opset, self._declared, reason, computed)
        boxes = (self._builder.nodes[x.tensor.id] for x in results if isinstance(x.tensor, Value))
        self._guessed |= any(map(_is_guess, boxes))
        return results

    def _results(
        self, node: onnx.NodeProto, named: list[Typed | None], names: Names, opset: int
    ) -> Sequence[Typed | None]:
        kind, attributes = op_name(node), {x.name: _attribute(x) for x in node.attribute}
        operands = [x.tensor if x else None for x in named]
        types = [x.dtype if x else None for x in named]
        if is_outdated(node, opset):
            raise UnsupportedError(f"opset {opset}")
        if kind == "Constant" and "value" in attributes:
            return [Typed.of(self._file.array(attributes["value"]))]
        if kind in CONTROL_FLOW:
            return self._control_flow(node, named, names, attributes)
        if kind in BY_DEFINITION:
            body = definition(node, operands, opset)
            pairs = zip(body.input, operands, strict=False)
            given = {x: Typed.of(y) for x, y in pairs if y is not None}
            for part in body.node:
                self._add(part, given, opset_of(body) or opset)
            made = (given[x] if y else None for x, y in zip(body.output, node.output, strict=False))
            typed = zip(made, result_types(node, types, opset), strict=False)
            return [x and Typed.of(x.tensor, dtype) for x, dtype in typed]
        context = OpContext(
            self._builder, opset, len(node.output), types, self.wide, self._negative_ids
        )
        if runs_on_host(node) and all(x is None or isinstance(x, np.ndarray) for x in operands):
            return list(map(Typed.of, folded(node, context, operands, attributes)))
        if kind not in OPS:
            raise UnsupportedError("a computed shape" if kind in MADE_FROM_SHAPES else "")
        start = len(self._builder.nodes)
        results = called(node, context, operands, attributes)
        self._mark_wide(node, start, str(types[:1] and types[0]), results[0])
        return results

    def _control_flow(
        self,
        node: onnx.NodeProto,
        named: list[Typed | None],
        names: Names,
        attributes: Mapping[str, Any],
    ) -> list[Typed]:
        """An If that the shapes decide is how exporters write one op, so it gets no scope."""
        is_one_op = (
            node.op_type == "If"
            and isinstance(named[0] and named[0].tensor, np.ndarray)
            and all(x.name != node.input[0] for x in self._file.model.graph.input)
        )

        def body(graph: onnx.GraphProto, arguments: Sequence[Typed], label: str) -> list[Typed]:
            own = dict(zip((x.name for x in graph.input), arguments, strict=False))
            scope = None if is_one_op else join_scope(self._place.scope, label)
            return self.run(graph, ChainMap(own, names), scope)

        return CONTROL_FLOW[node.op_type](self._builder, body, named, attributes)

    def _mark_wide(
        self, node: onnx.NodeProto, start: int, operand: str, made: Typed | None
    ) -> None:
        """An int32 wraps in every runtime, but how a reduction of them overflows is open."""
        result = str(made and made.dtype)
        doubles = node.op_type.startswith("Cast") and "float64" in (operand, result)
        through_floats = doubles or node.op_type in ("ConvInteger", "MatMulInteger")
        if result == "int64" or through_floats or node.op_type.startswith("Reduce"):
            wide = integers.WideInteger(f"{self._file.path.name}: {_title(node)}", through_floats)
            self.wide |= dict.fromkeys(range(start, len(self._builder.nodes)), wide)


def _lengths(operand: Typed) -> list[Dims]:
    """Its shape, and its values if they may be one."""
    tensor = operand.tensor
    if isinstance(tensor, np.ndarray) and tensor.dtype == np.int64 and tensor.size <= SMALL:
        return [tuple(tensor.ravel().tolist())]
    return [] if isinstance(tensor, TensorList) else [tensor.shape]


def _title(node: onnx.NodeProto) -> str:
    return f"{node.op_type} node {node.name or ', '.join(node.output[:1])!r}"


def _find(names: Names, name: str) -> Typed:
    if name not in names:
        raise StudioError(f"no earlier node gives {name!r}")
    return names[name]


def _attribute(attribute: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    return value.decode() if isinstance(value, bytes) else value


@contextmanager
def _blaming(part: str) -> Iterator[None]:
    try:
        yield
    except StudioError as error:
        raise StudioError(f"{part}: {error}") from error.__cause__
    except _MALFORMED as error:
        raise StudioError(f"{part} is malformed: {error}") from error


def _is_guess(node: Node) -> bool:
    return isinstance(node.op, Opaque) and node.op.guessed_shape


def _live(graph: Graph) -> set[int]:
    """A guess stays even if only its shape was read, so that the graph is never run."""
    return live_nodes(graph, (x.id for x in graph.nodes if isinstance(x.op, Input) or _is_guess(x)))


def _without_unread_nodes(graph: Graph) -> Graph:
    """Much of an export exists only to be asked for its shape."""
    live = _live(graph)
    return rewrite(
        graph,
        lambda new, node, _: (
            new.keep(node._replace(origin=(len(new.nodes),))) if node.id in live else None
        ),
    )
