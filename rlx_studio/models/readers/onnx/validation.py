"""Making a parsed ONNX file fit to translate: validated, inlined, and with its nodes sorted."""

import heapq
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx
from onnx.inliner import inline_local_functions

from rlx_studio.errors import StudioError
from rlx_studio.limits import NESTING, NODES


def inlined(model: onnx.ModelProto, path: Path) -> onnx.ModelProto:
    """The model without functions of its own, once it is known to be of a size to work on."""
    _check_size(model, path)
    for part in (model.graph, *model.functions):
        if not all(map(_has_text_for_names, messages(part))):
            raise StudioError(f"{path} is corrupt: a name in it is not UTF-8 text")
    try:
        return inline_local_functions(model) if model.functions else model
    except Exception as error:  # Each kind of C++ exception arrives as a kind of its own.
        raise StudioError(f"{path}: its functions cannot be inlined: {error}") from error


def sort_nodes(graph: onnx.GraphProto) -> set[str]:
    """Put each node after those that it reads, in the file's order as far as that allows.

    Returns the names that the graph reads from outside itself. Nodes on a cycle go last.
    """
    givers = {name: place for place, node in enumerate(graph.node) for name in node.output if name}
    outside, readers = {x.name for x in graph.output}, defaultdict[int, list[int]](list)
    waiting = []
    for place, node in enumerate(graph.node):
        bodies = (sort_nodes(x.g) for x in node.attribute if x.type == x.GRAPH)
        outside |= (read := set(node.input).union(*bodies))
        waiting.append(len(sources := {givers[name] for name in read if name in givers}))
        for source in sources:
            readers[source].append(place)
    ready, order = [place for place, count in enumerate(waiting) if not count], []
    while ready:
        order.append(place := heapq.heappop(ready))
        for reader in readers[place]:
            waiting[reader] -= 1
            if not waiting[reader]:
                heapq.heappush(ready, reader)
    order += [place for place, count in enumerate(waiting) if count]
    if order != sorted(order):
        nodes = [onnx.NodeProto.FromString(graph.node[x].SerializeToString()) for x in order]
        graph.ClearField("node")
        graph.node.extend(nodes)
    return outside - {*givers, *(x.name for x in (*graph.input, *graph.initializer))}


def messages(message: Any) -> Iterator[Any]:
    """A message, and all that are inside it."""
    pending = [message]
    while pending:
        yield (message := pending.pop())
        for field, value in message.ListFields():
            if field.message_type:
                pending += [value] if hasattr(value, "ListFields") else value


def _has_text_for_names(message: Any) -> bool:
    """Protobuf gives bytes for a string that it cannot decode."""
    for field, value in message.ListFields():
        if field.type == field.TYPE_STRING and field.name != "doc_string":
            texts = [value] if isinstance(value, str | bytes) else value
            if bytes in map(type, texts):
                return False
    return True


def _check_size(model: onnx.ModelProto, path: Path) -> None:
    """Count the nodes as they will be once inlined. A few small functions can make millions."""
    functions = {(x.domain, x.name, x.overload): x for x in model.functions}
    sizes: dict[tuple[str, str, str], int] = {}

    def size(graph: onnx.GraphProto | onnx.FunctionProto, depth: int) -> int:
        NESTING.check(depth, path)
        total = 0
        for node in graph.node:
            called = node.domain, node.op_type, node.overload
            if called in functions and called not in sizes:
                sizes[called] = size(functions[called], depth + 1)
            total += sizes.get(called, 1)
            total += sum(size(x.g, depth + 1) for x in node.attribute if x.type == x.GRAPH)
            NODES.check(total, path)
        return total

    size(model.graph, 0)
