"""Ops that Studio cannot run. They stay in the graph, so that the rest is drawn and fused."""

from collections.abc import Iterable
from dataclasses import dataclass

from rlx_studio.errors import StudioError
from rlx_studio.ir.graph import Graph, Op
from rlx_studio.ir.types import Dims, DType, Type

_MAX_NAMED = 8


@dataclass(frozen=True)
class Opaque(Op):
    """Has a name and a type, and no definition. It takes a launch of its own, which has no code."""

    kind: str
    shape: Dims
    dtype: DType
    unsupported: str = ""
    """The form that has no translation, if others of this op do."""
    guessed_shape: bool = False
    """Whether the true shape is known only when the graph runs."""

    @property
    def label(self) -> str:
        return self.kind

    def __str__(self) -> str:
        return f"{self.kind} with {self.unsupported}" if self.unsupported else self.kind

    def infer(self, *operands: Type) -> Type:
        return Type(self.shape, self.dtype)


def opaque_ops(graph: Graph) -> list[Opaque]:
    return [node.op for node in graph.nodes if isinstance(node.op, Opaque)]


def refuse_to_run(ops: Iterable[Opaque]) -> None:
    if names := list(dict.fromkeys(map(str, ops))):
        listed = ", ".join(names[:_MAX_NAMED]) + (" and others" if names[_MAX_NAMED:] else "")
        raise StudioError(
            f"cannot run {listed}: Studio has no such op; `inspect` and `svg` still show the graph"
        )
