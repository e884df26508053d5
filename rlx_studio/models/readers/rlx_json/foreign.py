"""Unsupported ops, which stay in the graph so that Studio can draw them but cannot be run."""

from dataclasses import dataclass

from rlx_studio.errors import StudioError
from rlx_studio.ir.blocks import Block
from rlx_studio.ir.builder import Value
from rlx_studio.ir.graph import Graph
from rlx_studio.ir.types import Dims, DType, Type


class UnsupportedFormError(Exception):
    """A known op, in a form that has no translation. The message names the form."""


@dataclass(frozen=True)
class Foreign(Block):
    """Has the name and the type that the file gives it, and no definition."""

    kind: str
    shape: Dims
    dtype: DType
    unsupported: str = ""

    @property
    def label(self) -> str:
        return self.kind

    def __str__(self) -> str:
        return f"{self.kind} with {self.unsupported}" if self.unsupported else self.kind

    def infer(self, *operands: Type) -> Type:
        return Type(self.shape, self.dtype)

    def define(self, *operands: Value) -> Value:
        raise _refusal([self])


def refuse_foreign_ops(graph: Graph) -> None:
    if foreign := [node.op for node in graph.nodes if isinstance(node.op, Foreign)]:
        raise _refusal(foreign)


def _refusal(ops: list[Foreign]) -> StudioError:
    return StudioError(
        f"cannot run {', '.join(dict.fromkeys(map(str, ops)))}: Studio has no such op;"
        " `inspect --stage hir` and `svg` still show the graph"
    )
