"""The kernel IR: stages, each an anchor with the expressions of its prologue and epilogue."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, cast

from rlx_studio.ir.arithmetic import RoundOperand
from rlx_studio.ir.graph import Graph
from rlx_studio.ir.index import Index, Lookup, Variable
from rlx_studio.ir.primitives import ReduceKind
from rlx_studio.ir.types import BufferType, DType


@dataclass(frozen=True, eq=False)
class Expression:
    """One scalar, as a function of a stage's variables. A shared part is the same object."""

    dtype: DType


@dataclass(frozen=True, eq=False)
class Number(Expression):
    value: float


@dataclass(frozen=True, eq=False)
class StepPosition(Expression):
    offset: int


@dataclass(frozen=True, eq=False)
class Coordinate(Expression):
    index: Index


@dataclass(frozen=True, eq=False)
class Load(Expression):
    binding: int
    address: Index


@dataclass(frozen=True, eq=False)
class Call(Expression):
    function: str
    arguments: tuple[Expression, ...]


@dataclass(frozen=True, eq=False)
class Result(Expression):
    """What the anchor worked out: its nth product or reduction."""

    number: int


def loads(*values: Expression) -> Iterator[Load]:
    """Those that feed these values, each once. The ones inside an address are left out."""
    seen, pending = set[Expression](), list(values)
    while pending:
        if (part := pending.pop()) not in seen:
            seen.add(part)
            pending += part.arguments if isinstance(part, Call) else ()
            if isinstance(part, Load):
                yield part


def _reads(value: Expression, variable: Variable) -> bool:
    """Whether the value may differ along this variable."""
    seen, pending = set[Expression](), [value]
    while pending:
        if (part := pending.pop()) not in seen:
            seen.add(part)
            pending += part.arguments if isinstance(part, Call) else ()
            if isinstance(part, Load | Coordinate):
                atoms = list((part.address if isinstance(part, Load) else part.index).atoms())
                if variable in atoms:
                    return True
                pending += [cast(Expression, x.expression) for x in atoms if isinstance(x, Lookup)]
    return False


def unrounded(operand: Expression) -> Expression | None:
    """If an operand of a product is rounded to f16, the value that is rounded."""
    rounded = isinstance(operand, Call) and operand.function == RoundOperand.function
    return cast(Call, operand).arguments[0] if rounded else None


class Store(NamedTuple):
    binding: int
    address: Index
    value: Expression


@dataclass(frozen=True, eq=False)
class MapStage:
    """No anchor: a thread owns an element."""

    element: Variable
    stores: tuple[Store, ...]
    needed: Expression | None = None
    """Where this is false, nothing is computed or stored."""


class Reduction(NamedTuple):
    kind: ReduceKind
    term: Expression
    """May use the results of earlier reductions."""


@dataclass(frozen=True, eq=False)
class RowStage:
    """Reductions in turn over one row, which a thread group owns."""

    row: Variable
    column: Variable
    reductions: tuple[Reduction, ...]
    stores: tuple[Store, ...]
    row_stores: tuple[Store, ...]
    """Made once for the row rather than for each of its elements."""


@dataclass(frozen=True, eq=False)
class MatMulStage:
    """`Σ left(batch, m, k) * right(batch, n, k)` for each of `rights`; a workgroup owns a tile."""

    batch: Variable
    m: Variable
    n: Variable
    k: Variable
    left: Expression
    rights: tuple[Expression, ...]
    stores: tuple[Store, ...]
    squares: bool = False
    """Whether `Σ left²` follows the products, as one more result."""

    @cached_property
    def shares_left(self) -> bool:
        """Whether a whole batch has the same `left`, as a convolution's images do."""
        return self.batch.extent > 1 and not _reads(self.left, self.batch)

    @property
    def in_f16(self) -> bool:
        """Whether every operand is rounded to f16, so that a matrix unit can multiply them."""
        return all(map(unrounded, (self.left, *self.rights)))


@dataclass(frozen=True, eq=False)
class AttentionStage:
    """`softmax(score(q · k)) · v`; a thread group owns one query of one head."""

    batch: Variable
    head: Variable
    query: Variable
    key: Variable
    depth: Variable
    width: Variable
    q: Expression
    k: Expression
    v: Expression
    score: Expression
    key_range: tuple[Expression, Expression] | None
    """If causal, the first and last key that a query can see. The others may be skipped."""
    stores: tuple[Store, ...]
    split: Variable
    """Which of several equal spans of the keys the thread group covers."""
    lse_stores: tuple[Store, ...]
    """Of that span's log-sum-exp, for a later merge."""
    in_f16: bool = False
    """Whether q, k, v and the softmax's weights are rounded to f16: see `RoundedAttention`."""


@dataclass(frozen=True, eq=False)
class TopKStage:
    """A thread group owns a row, and stores the column that holds each `rank`."""

    row: Variable
    column: Variable
    rank: Variable
    value: Expression
    stores: tuple[Store, ...]


@dataclass(frozen=True, eq=False)
class ScanStage:
    """The gated delta rule; a thread group owns one column of one head's memory."""

    batch: Variable
    token: Variable
    head: Variable
    depth: Variable
    column: Variable
    row: Variable
    """Of the result: a token, or after those a row of the last memory."""
    q: Expression
    k: Expression
    v: Expression
    decay: Expression
    beta: Expression
    memory: Expression
    stores: tuple[Store, ...]


@dataclass(frozen=True, eq=False)
class SortStage:
    """A counting sort of (token, slot) pairs into tiles of one expert each, in one workgroup."""

    pair: Variable
    element: Variable
    experts: int
    tile: int
    expert: Expression
    stores: tuple[Store, ...]


Stage = MapStage | RowStage | MatMulStage | AttentionStage | TopKStage | ScanStage | SortStage


@dataclass(frozen=True, eq=False)
class Chain:
    """Stages in turn. A workgroup owns one `unit` of the work, such as a head or a token, and runs
    every stage on it, passing results on as shared-memory intermediates."""

    unit: Variable
    stages: tuple[Stage, ...]


class Binding(NamedTuple):
    name: str
    type: BufferType
    written: bool


@dataclass(frozen=True, eq=False)
class Kernel:
    body: Graph
    """What it computes. An input is named after its binding, and so is an output."""
    bindings: tuple[Binding, ...]
    branches: tuple[Stage | Chain, ...]
    """Independent work, side by side in one launch."""
    intermediates: tuple[Binding, ...] = ()
    """Its chains' shared-memory intermediates. Loads and stores number them after the bindings."""
    byte_ranges: tuple[range, ...] = ()
    """If it does only a part of the body's work: the bytes of each binding that it touches."""

    @property
    def rounds_operands(self) -> bool:
        return any(isinstance(node.op, RoundOperand) for node in self.body.nodes)
