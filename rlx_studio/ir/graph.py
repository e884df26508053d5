"""One immutable graph type for HIR, MIR and the body of a kernel."""

import re
from abc import abstractmethod
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

from rlx_studio.ir.regions import Region, find_regions
from rlx_studio.ir.types import Dims, DType, Type


@dataclass(frozen=True)
class Op:
    """An operation and its attributes. Ops are values: equal ops compute the same thing.

    It is no `ABC`, which would make every `isinstance` in the compiler several times as slow.
    """

    @abstractmethod
    def infer(self, *operands: Type) -> Type:
        """The result's type. Raises `ShapeError` if the operands do not fit."""

    @property
    def label(self) -> str:
        return _snake_case(type(self).__name__)


@cache
def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()


class Node(NamedTuple):
    id: int
    op: Op
    inputs: tuple[int, ...]
    type: Type
    scope: str = ""
    """Where the author put it, such as `layer7/self_attn`."""
    name: str = ""
    """Its role in that scope, such as `q_proj`. The parts of an expanded op share one."""
    origin: tuple[int, ...] = ()
    """The HIR nodes that it came from."""
    classes: tuple[str, ...] = ()
    """The fusion classes whose rewrites made it."""
    part_of: tuple[str, str] | None = None
    """The class and site of the op that this is a part of, if that class is not on."""

    def renumbered(self, id: int, inputs: tuple[int, ...]) -> "Node":
        return Node(id, self.op, inputs, *self[3:])

    @property
    def shape(self) -> Dims:
        return self.type.shape

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def role(self) -> str:
        return self.name or self.op.label

    @property
    def title(self) -> str:
        """How a message names this node within its scope."""
        label = self.op.label
        return label if self.role == label else f"{self.name}:{label}"


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes in an order that they can run in; a node's id is its index.

    Graphs compare by identity, which makes them cheap cache keys.
    """

    name: str
    nodes: tuple[Node, ...]
    outputs: tuple[int, ...]
    output_names: tuple[str, ...] = ()

    def __getitem__(self, node: int) -> Node:
        return self.nodes[node]

    @cached_property
    def readers(self) -> tuple[tuple[int, ...], ...]:
        """For each node, the nodes that read it, each once."""
        readers: list[list[int]] = [[] for _ in self.nodes]
        for node in self.nodes:
            for operand in set(node.inputs):
                readers[operand].append(node.id)
        return tuple(map(tuple, readers))

    @cached_property
    def regions(self) -> tuple[Region, ...]:
        return find_regions(node.scope for node in self.nodes)

    @cached_property
    def layers(self) -> tuple[int | None, ...]:
        """For each node, the number of the layer that it is in."""
        return tuple(region.layer for region in self.regions for _ in region.span)


def join_scope(*parts: str) -> str:
    return "/".join(filter(None, parts))
