"""A stage of a compilation as a networkx graph, with every layer in it."""

from typing import TYPE_CHECKING

from rlx_studio.compiler.compilation import Compilation
from rlx_studio.errors import unknown
from rlx_studio.ir.graph import Graph
from rlx_studio.ir.program import Program
from rlx_studio.ir.regions import layer_of, within_stack

if TYPE_CHECKING:
    import networkx as nx


def stage_network(compilation: Compilation, stage: str) -> "nx.DiGraph[int]":
    import networkx as nx

    network: nx.DiGraph[int] = nx.DiGraph(name=compilation.hir.name, stage=stage)
    match stage:
        case "hir":
            _add_nodes(network, compilation.hir)
        case "mir":
            _add_nodes(network, compilation.mir)
        case "fusion":
            _add_launches(network, compilation.program)
        case _:
            raise unknown("stage", stage, ("hir", "mir", "fusion"))
    return network


def _add_nodes(network: "nx.DiGraph[int]", graph: Graph) -> None:
    for node in graph.nodes:
        network.add_node(
            node.id,
            name=node.role,
            scope=node.scope,
            layer=_layer_number(node.scope),
            origin=node.origin,
            op=node.op.label,
            shape=node.shape,
        )
        network.add_edges_from((operand, node.id) for operand in node.inputs)


def _add_launches(network: "nx.DiGraph[int]", program: Program) -> None:
    """An edge goes to each launch that binds a buffer from the last one that wrote it."""
    writers: dict[int, int] = {}
    for index, launch in enumerate(program.launches):
        network.add_node(
            index,
            name=launch.name,
            scope=launch.scope,
            layer=_layer_number(launch.scope),
            origin=launch.origin,
            classes=launch.classes,
        )
        network.add_edges_from((writers[x], index) for x in launch.buffers if x in writers)
        bound = zip(launch.buffers, launch.kernel.bindings, strict=True)
        writers |= {buffer: index for buffer, binding in bound if binding.written}


def _layer_number(scope: str) -> int | None:
    return None if (layer := layer_of(scope)) is None else within_stack(layer)
