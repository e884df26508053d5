"""Attention with an online softmax: no score is ever stored.

A team owns a few queries of one head. It is made of walkers, each a few lanes side by side along
a key's row, so that loads are adjacent. Each walker takes its share of the keys and keeps a softmax
of its own; they meet only at the end.
"""

from itertools import product

from rlx_studio.ir.index import Variable
from rlx_studio.schedule.attention import AttentionSchedule
from rlx_studio.schedule.sizes import LANES, ceil_div
from rlx_studio_wgpu.emitters.fold import fold
from rlx_studio_wgpu.emitters.team import Teams, unravel
from rlx_studio_wgpu.wgsl.shader import Shader
from rlx_studio_wgpu.wgsl.text import LARGEST, Code, when


def emit(schedule: AttentionSchedule, shader: Shader) -> tuple[int, str]:
    schedule = schedule.clamped()
    stage, rows = schedule.stage, range(schedule.rows)
    block = Variable("block", ceil_div(stage.query.extent, schedule.rows))
    teams = Teams(shader, schedule.lanes, block.extent)
    blocks = Variable("blocks", teams.workgroups)
    q = shader.vector("q", stage.q, [stage.batch, stage.head, stage.query, stage.depth])
    lines = [
        unravel("group", stage.batch, stage.head, stage.split, blocks),
        teams.enter(block, group="blocks"),
        _span(schedule, teams),
        f"let walker = thread % {schedule.lanes}u / {schedule.across}u;",
        f"let column = thread % {schedule.across}u;",
    ]
    for i in rows:
        lines += [
            f"let query{i} = min(block * {schedule.rows}u + {i}u, {stage.query.extent - 1}u);",
            *_row(schedule, f"q{i}", q, f"query{i}", stage.depth),
            f"var highest{i} = -{LARGEST};",
            f"var weight{i} = 0f;",
            *(f"var sum{i}_{part} = vec4f();" for part in schedule.parts(stage.width)),
        ]
    lines += [
        f"for (var first = start; first < keys; first += {schedule.walkers * schedule.unroll}u) {{",
        *_load_keys(schedule, shader),
        *(_attend(schedule, shader, i) for i in rows),
        "}",
        *(_join_walkers(schedule, teams, i) for i in rows),
        _store(schedule, teams),
    ]
    spans = stage.batch.extent * stage.head.extent * stage.split.extent
    return spans * teams.workgroups, "\n".join(lines)


def _span(schedule: AttentionSchedule, teams: Teams) -> str:
    """Declares `start` and `keys`, between which lie all the keys that the workgroup needs.
    They must be the same for every thread, because lanes wait for each other in the loop."""
    stage, shader = schedule.stage, teams.shader
    length = stage.key.extent // stage.split.extent
    start, end = f"split * {length}u", f"(split + 1u) * {length}u"
    if stage.reach:
        first = shader.scalar("first_key", stage.reach[0], [stage.query])
        last = shader.scalar("last_key", stage.reach[1], [stage.query])
        count, final = teams.per_workgroup * schedule.rows, stage.query.extent - 1
        start = f"max({start}, u32(max({first}(blocks * {count}u), 0)))"
        latest = f"min(blocks * {count}u + {count - 1}u, {final}u)"
        end = f"min({end}, u32(max({last}({latest}), 0)) + 1u)"
    if not shader.chained:
        return f"let start = {start};\nlet keys = {end};"
    shader.shared("span", "vec2u", 1)  # A compiler cannot see that `unit` is uniform.
    return f"""if (thread == 0u) {{
            span[0] = vec2u({start}, {end});
        }}
        let start = workgroupUniformLoad(&span[0]).x;
        let keys = workgroupUniformLoad(&span[0]).y;"""


def _row(
    schedule: AttentionSchedule, name: str, function: str, row: str, axis: Variable
) -> list[str]:
    """Declares this lane's vectors of a row. Those past its end are zero."""
    lines, vectors = [], ceil_div(axis.extent, LANES)
    for part in schedule.parts(axis):
        column = f"column + {part * schedule.across}u"
        value = f"{function}(batch, head, {row}, {column})"
        if (part + 1) * schedule.across > vectors:
            value = f"{function}(batch, head, {row}, min({column}, {vectors - 1}u))"
            value = f"select(vec4f(), {value}, {column} < {vectors}u)"
        lines.append(f"let {name}_{part} = {value};")
    return lines


def _load_keys(schedule: AttentionSchedule, shader: Shader) -> list[str]:
    stage, lines = schedule.stage, list[str]()
    k = shader.vector("k", stage.k, [stage.batch, stage.head, stage.key, stage.depth])
    v = shader.vector("v", stage.v, [stage.batch, stage.head, stage.key, stage.width])
    for j in range(schedule.unroll):
        key = f"first + walker + {j * schedule.walkers}u"
        lines += [f"let real{j} = {key} < keys;", f"let key{j} = min({key}, keys - 1u);"]
        lines += _row(schedule, f"k{j}", k, f"key{j}", stage.depth)
        lines += _row(schedule, f"v{j}", v, f"key{j}", stage.width)
    return lines


def _attend(schedule: AttentionSchedule, shader: Shader, i: int) -> str:
    """Adds this round's keys to one query's softmax."""
    stage, keys, walker = schedule.stage, range(schedule.unroll), Teams(shader, schedule.across, 1)
    place = [stage.batch, stage.head, stage.query, stage.key]
    scored = shader.scalar("scored", stage.score, place, [Code("product")])
    lines = [f"var raised = highest{i};"]
    for j in keys:
        terms = " + ".join(f"q{i}_{part} * k{j}_{part}" for part in schedule.parts(stage.depth))
        total = walker.reduce("sum", f"dot({terms}, vec4f(1))")
        lines.append(f"let score{j} = {scored}(batch, head, query{i}, key{j}, {total});")
        lines.append(f"raised = max(raised, score{j});")
    lines += [f"let fade = exp(highest{i} - raised);", f"highest{i} = raised;"]
    lines += [f"let share{j} = select(0f, exp(score{j} - raised), real{j});" for j in keys]
    lines.append(f"weight{i} = weight{i} * fade + {' + '.join(f'share{j}' for j in keys)};")
    for part in schedule.parts(stage.width):
        mixed = " + ".join(f"share{j} * v{j}_{part}" for j in keys)
        lines.append(f"sum{i}_{part} = sum{i}_{part} * fade + {mixed};")
    return "\n".join(["{", *lines, "}"])


def _join_walkers(schedule: AttentionSchedule, teams: Teams, i: int) -> str:
    """Declares `scale`, by which a walker's sums become its share of one query's result."""
    stage, shader = schedule.stage, teams.shader
    highest, weight = f"highest{i}", f"weight{i}"
    if schedule.walkers > 1:
        highest = teams.reduce("max", highest)
        weight = f"{teams.reduce('sum', f'{weight} * fade{i}')} / {schedule.across}f"
    lines = [
        f"let top{i} = {highest};",
        f"let fade{i} = exp(highest{i} - top{i});",
        f"let whole{i} = max({weight}, 1e-30f);",
        f"let scale{i} = fade{i} / whole{i};",
    ]
    if stage.weight_stores:
        row, logarithm = [stage.batch, stage.head, stage.query, stage.split], Code("logarithm")
        keep = shader.stores("store_log", stage.weight_stores, row, [logarithm], vector=False)
        call = f"{keep}(batch, head, query{i}, split, top{i} + log(whole{i}));"
        lines.append(teams.store(call, first_lanes=1))
    return "\n".join(lines)


def _store(schedule: AttentionSchedule, teams: Teams) -> str:
    stage, shader, parts = schedule.stage, teams.shader, schedule.parts(schedule.stage.width)
    place = [stage.batch, stage.head, stage.query, stage.split, stage.width]
    mixed, vectors = Code("mixed", vector=True), ceil_div(stage.width.extent, LANES)
    store = shader.stores("store", stage.stores, place, [mixed], vector=True)

    def finish(entry: str, totals: list[str]) -> str:
        guards = [f"query < {stage.query.extent}u"] * (stage.query.extent % schedule.rows > 0)
        guards += [f"vector < {vectors}u"] * (vectors % schedule.across > 0)
        call = f"{store}(batch, head, query, split, vector, {totals[0]});"
        return f"""let query = block * {schedule.rows}u + {entry} / {len(parts)}u;
            let vector = column + {entry} % {len(parts)}u * {schedule.across}u;
            {teams.store(when(" && ".join(guards), bool(guards), call))}"""

    entries = [[f"sum{i}_{part} * scale{i}"] for i, part in product(range(schedule.rows), parts)]
    return fold(shader, schedule.walkers, schedule.across, entries, finish)
