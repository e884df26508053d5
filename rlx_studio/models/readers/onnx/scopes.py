"""Scopes and roles of ONNX nodes, from the module names that an exporter records."""

import re
from collections import Counter
from collections.abc import Sequence

import onnx

from rlx_studio.ir.graph import join_scope
from rlx_studio.ir.regions import STACKS
from rlx_studio.models.readers.scoped_name import ScopedName
from rlx_studio.models.sanitise import MAX_SCOPES

Modules = tuple[str, ...]

_NUMBERED = re.compile(r"(.*\.)?\d+")
_AFFIXES = re.compile(r"^/|^node_|(_\d+)?(_quant(_\w+_mul)?|_(Deq|Q)uantizeLinear)?$")
"""What exporters and quantisers add to a node's name."""

_MIN_NODES_IN_A_LAYER = 4


def scoped_names(nodes: Sequence[onnx.NodeProto]) -> list[ScopedName]:
    """A module that holds no other gives its nodes their name, and the rest give the scope."""
    paths = _from_stacks(_paths(nodes))
    layers = _layers(paths)
    parents = {path[:depth] for path in paths for depth in range(len(path))}
    found = []
    for node, path in zip(nodes, paths, strict=True):
        block = _block(path)
        own = (layers[block], *path[len(block) :]) if block in layers else path
        if not path:
            found.append(ScopedName("", _AFFIXES.sub("", node.name)))
        elif path in parents or path in layers:
            found.append(ScopedName(join_scope(*own), ""))
        else:
            found.append(ScopedName(join_scope(*own[:-1]), own[-1]))
    scopes = {
        x: y.scope for node, y in zip(nodes[::-1], found[::-1], strict=True) for x in node.input
    }
    for place, node in enumerate(nodes):
        if node.op_type == "DynamicQuantizeLinear":  # Its name is that of what it reads.
            found[place] = ScopedName(scopes.get(node.output[0], ""), "quantise")
    return found


def _paths(nodes: Sequence[onnx.NodeProto]) -> list[Modules]:
    """A node that an optimiser added has no module, and goes with its first reader."""
    paths, readers = [], dict[str, Modules]()
    for node in reversed(nodes):
        path = _modules(node)
        if path is None:
            path = next((readers[name] for name in node.output if name in readers), ())
        path = path[:MAX_SCOPES]
        readers |= dict.fromkeys(node.input, path)
        paths.append(path)
    return paths[::-1]


def _from_stacks(paths: list[Modules]) -> list[Modules]:
    """In a model with both an encoder and a decoder, those and any backbone are outermost."""
    starts = [next((i for i, x in enumerate(path) if x in STACKS), 0) for path in paths]
    cut = [path[start:] for path, start in zip(paths, starts, strict=True)]
    return cut if _has_both_stacks(cut) else paths


def _has_both_stacks(paths: Sequence[Modules]) -> bool:
    return {path[0] for path in paths if _block(path)} >= {"encoder", "decoder"}


def _modules(node: onnx.NodeProto) -> Modules | None:
    for entry in node.metadata_props:
        if entry.key == "pkg.torch.onnx.name_scopes":
            *modules, _ = re.findall(r"'([^']*)'", entry.value) or [""]
            if node.op_type == "Conv":  # It has the names of a batch norm that was folded into it.
                modules += (x.removesuffix(".weight") for x in node.input if x.endswith(".weight"))
            return tuple(re.findall(r"[^.]+(?:\.\d+)*", modules[-1] if modules else ""))
    return tuple(filter(None, node.name.split("/")[:-1])) if "/" in node.name else None


def _block(path: Modules) -> Modules:
    """The path up to its first numbered module."""
    return next((path[: i + 1] for i, x in enumerate(path) if _NUMBERED.fullmatch(x)), ())


def _layers(paths: Sequence[Modules]) -> dict[Modules, str]:
    """Numbered blocks that have siblings, counted in the order that they end.

    Where a block starts says little: exporters move the copies of its weights to the top.
    """

    def stack(block: Modules) -> Modules:
        return (*block[:-1], block[-1].rstrip("0123456789"))

    sizes = Counter(filter(None, map(_block, reversed(paths))))
    blocks = [block for block in reversed(sizes) if sizes[block] >= _MIN_NODES_IN_A_LAYER]
    stacks = Counter(map(stack, blocks))
    outermost = STACKS if _has_both_stacks(paths) else ()
    names, counts, latest = {}, Counter[str](), 0
    for block in blocks:
        outer = block[0] if block[0] in outermost else ""
        if stacks[stack(block)] > 1 and STACKS.index(outer) >= latest:
            names[block], latest = join_scope(outer, f"layer{counts[outer]}"), STACKS.index(outer)
            counts[outer] += 1
    return names
