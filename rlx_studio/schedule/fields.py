"""A schedule's fields: their keys, values and neighbours, and a profile's choice of them."""

from collections.abc import Container, Iterator
from dataclasses import fields, replace

from rlx_studio.errors import StudioError, unknown
from rlx_studio.ir.index import Variable
from rlx_studio.ir.kernel import MatMulStage
from rlx_studio.ir.target import Schedule, Target
from rlx_studio.schedule.attention import AttentionSchedule
from rlx_studio.schedule.flat import MapSchedule, SortSchedule
from rlx_studio.schedule.gemm import THREAD_COLUMNS, GemmSchedule
from rlx_studio.schedule.gemv import GemvSchedule
from rlx_studio.schedule.matrix_attention import MatrixAttentionSchedule
from rlx_studio.schedule.matrix_gemm import MatrixGemmSchedule
from rlx_studio.schedule.rows import RowSchedule, ScanSchedule, TopKSchedule
from rlx_studio.schedule.sizes import ROLLED

MatrixSchedule = MatrixGemmSchedule | MatrixAttentionSchedule
StageSchedule = (
    MapSchedule
    | RowSchedule
    | GemvSchedule
    | GemmSchedule
    | AttentionSchedule
    | MatrixSchedule
    | TopKSchedule
    | ScanSchedule
    | SortSchedule
)
"""A stage, its template's `name`, and a value for each of that template's fields. `threads` is the
workgroup size that it would like; an emitter must work with any larger power of two."""

VALUES = {
    "threads": (8, 16, 32, 64, 128, 256),
    "lanes": (1, 2, 4, 8, 16, 32, 64, 128, 256),
    "unroll": (ROLLED, 1, 2, 4, 8, 16),
    "rows": (1, 2, 4, 8),
    "columns": (1, 2, 4, 8),
    "depth": (0, 2, 4, 8, 16, 32),
    "across": (1, 2, 4, 8, 16, 32, 64, 128, 256),
    "slices": (1, 2, 4, 8, 16),
    "run": (1, 2, 4, 8),
}
_STRIDES = (-1, 1, -2, 2)
"""How many places along its values a field moves to make a neighbour, nearest first."""


def key_of(template: StageSchedule) -> str:
    """The template and its stage's extents, such as `gemv_1x1x1536x576x2`."""
    stage = template.stage
    extents = [x.extent for x in vars(stage).values() if isinstance(x, Variable)]
    if isinstance(stage, MatMulStage):
        extents.append(len(stage.rights))
    return f"{template.name}_{'x'.join(map(str, extents))}"


def values_of(template: StageSchedule) -> Schedule:
    names = sorted(member.name for member in fields(template) if member.name in VALUES)
    return tuple((name, getattr(template, name)) for name in names)


def rescheduled(template: StageSchedule, target: Target) -> StageSchedule:
    """With the schedule that the target holds for it, if any. Refuses one that cannot be right.

    A field that it leaves out takes its plain default if it has one, else the template's choice,
    which gives way to those that it sets.
    """
    key = key_of(template)
    wanted, own = dict(dict(target.schedules).get(key, ())), dict(values_of(template))
    if not wanted:
        return template
    for name in wanted.keys() - own.keys():
        raise unknown(f"[studio.schedules.{key}] key", name, own)
    wanted = {x.name: x.default for x in fields(template) if type(x.default) is int} | wanted
    if "lanes" in own:
        own["lanes"] = min(own["lanes"], wanted.get("threads", own["threads"]))
        own["threads"] = max(own["threads"], wanted.get("lanes", own["lanes"]))
    if fault := _fault(template, own | wanted, target):
        raise StudioError(f"[studio.schedules.{key}]: {fault}")
    template = replace(template, **own | wanted)  # type: ignore[arg-type]
    return _shrunk(template, wanted, target) if isinstance(template, GemmSchedule) else template


def _shrunk(tile: GemmSchedule, fixed: Container[str], target: Target) -> GemmSchedule:
    """Until it fits in workgroup memory, as far as the other fields can make it."""
    for name, least in (("depth", 0), ("rows", 1), ("columns", 1), ("threads", THREAD_COLUMNS)):
        smaller = [x for x in VALUES[name] if least <= x < getattr(tile, name)]
        while smaller and name not in fixed and tile.depth and not tile.fits(target):
            tile = replace(tile, **{name: smaller.pop()})  # type: ignore[arg-type]
    return tile


def neighbours(template: StageSchedule, target: Target) -> Iterator[Schedule]:
    """The schedules that differ in one field. More lanes bring the threads that they need."""
    own = dict(values_of(template))
    for stride in _STRIDES:
        for name, value in own.items():
            values = VALUES[name]
            if value in values and 0 <= (place := values.index(value) + stride) < len(values):
                moved = own | {name: values[place]}
                if name == "lanes":
                    moved["threads"] = max(moved["threads"], moved["lanes"])
                if not _fault(template, moved, target):
                    yield tuple(moved.items())


def _fault(template: StageSchedule, schedule: dict[str, int], target: Target) -> str:
    for name, value in schedule.items():
        if value not in VALUES[name]:
            return f"{name} must be one of {', '.join(map(str, VALUES[name]))}, not {value}"
    threads = schedule["threads"]
    if threads > target.workgroup_threads:
        return f"threads is {threads}, but this adapter allows {target.workgroup_threads}"
    if schedule.get("lanes", 1) > threads:
        return f"lanes is {schedule['lanes']}, which is more than its {threads} threads"
    if isinstance(template, GemmSchedule) and threads < THREAD_COLUMNS:
        return f"threads must be at least {THREAD_COLUMNS}, not {threads}"
    if isinstance(template, MatrixSchedule) and threads < template.matrix.lanes:
        return f"threads must be at least a subgroup's {template.matrix.lanes}, not {threads}"
    return ""
