"""FLOPs: the arithmetic that a launch must do, estimated from shapes. A multiply-add is two."""

import math
from functools import lru_cache

from rlx_studio.ir.arithmetic import RoundOperand
from rlx_studio.ir.index import Variable
from rlx_studio.ir.kernel import (
    AttentionStage,
    Chain,
    Kernel,
    MatMulStage,
    RowStage,
    ScanStage,
    Stage,
    TopKStage,
)
from rlx_studio.ir.primitives import Pointwise
from rlx_studio.ir.program import Launch


def operations(launch: Launch, past: int) -> int:
    """Those of its anchors, and one for each element of each pointwise op."""
    return _operations(launch.kernel, past)


@lru_cache(1024)
def _operations(kernel: Kernel, past: int) -> int:
    ops = (x for x in kernel.body.nodes if not isinstance(x.op, RoundOperand))
    pointwise = sum(x.type.size for x in ops if isinstance(x.op, Pointwise))
    return pointwise + sum(_of_anchor(branch, past) for branch in kernel.branches)


def _of_anchor(stage: Stage | Chain, past: int) -> int:
    match stage:
        case Chain():
            return stage.unit.extent * sum(_of_anchor(each, past) for each in stage.stages)
        case MatMulStage():
            return 2 * len(stage.rights) * _volume(stage.batch, stage.m, stage.n, stage.k)
        case AttentionStage():
            keys = stage.key.extent
            seen = min(keys, past + (stage.query.extent + 1) // 2) if stage.key_range else keys
            widths = stage.depth.extent + stage.width.extent
            return 2 * _volume(stage.batch, stage.head, stage.query) * seen * widths
        case RowStage():
            return 2 * len(stage.reductions) * _volume(stage.row, stage.column)
        case ScanStage():  # A decay, and three multiply-adds: to recall, to write and to read.
            return 7 * _volume(stage.batch, stage.token, stage.head, stage.depth, stage.column)
        case TopKStage():
            return _volume(stage.row, stage.column, stage.rank)
    return 0


def _volume(*variables: Variable) -> int:
    return math.prod(variable.extent for variable in variables)
