"""The attention emitter, with an online softmax, so that no score is ever stored.

A thread group owns a few queries of one head. It is divided into key partitions, each a few lanes
side by side along a key's row, so that loads are adjacent. Each partition takes its share of the
keys and keeps a running maximum `m`, a sum of exponentials `l` and an output `acc` of its own. The
partitions are merged only at the end.
"""

from itertools import product

from rlx_studio.ir.index import Variable
from rlx_studio.schedule.attention import AttentionSchedule
from rlx_studio.schedule.sizes import LANES, ceil_div
from rlx_studio_wgpu.emitters.shared_sum import shared_sum
from rlx_studio_wgpu.emitters.thread_groups import ThreadGroups, unravel
from rlx_studio_wgpu.wgsl.functions import call
from rlx_studio_wgpu.wgsl.shader import Shader
from rlx_studio_wgpu.wgsl.text import LARGEST, Code, when_all


def emit(schedule: AttentionSchedule, shader: Shader) -> tuple[int, str]:
    schedule = schedule.clamped()
    stage, rows = schedule.stage, range(schedule.rows)
    block = Variable("block", ceil_div(stage.query.extent, schedule.rows))
    groups = ThreadGroups(shader, schedule.lanes, block.extent)
    blocks = Variable("blocks", groups.workgroups)
    q = shader.vector("q_prologue", stage.q, [stage.batch, stage.head, stage.query, stage.depth])
    lines = [
        unravel("workgroup", stage.batch, stage.head, stage.split, blocks),
        groups.enter(block, workgroup="blocks"),
        _key_range(schedule, groups),
        f"let key_part = thread % {schedule.lanes}u / {schedule.across}u;",
        f"let column = thread % {schedule.across}u;",
    ]
    for i in rows:
        lines += [
            f"let query{i} = min(block * {schedule.rows}u + {i}u, {stage.query.extent - 1}u);",
            *_row(schedule, f"q{i}", q, f"query{i}", stage.depth),
            f"var m{i} = -{LARGEST};",
            f"var l{i} = 0f;",
            *(f"var acc{i}_{part} = vec4f();" for part in schedule.parts(stage.width)),
        ]
    keys_per_round = schedule.key_partitions * schedule.unroll
    lines += [
        f"for (var first = key_start; first < key_end; first += {keys_per_round}u) {{",
        *_load_keys(schedule, shader),
        *(_attend(schedule, shader, i) for i in rows),
        "}",
        *(_merge_partitions(schedule, groups, i) for i in rows),
        _store(schedule, groups),
    ]
    spans = stage.batch.extent * stage.head.extent * stage.split.extent
    return spans * groups.workgroups, "\n".join(lines)


def _key_range(schedule: AttentionSchedule, groups: ThreadGroups) -> str:
    """Declares `key_start` and `key_end`, between which lie all the keys that the workgroup needs.
    They must be the same for every thread, because lanes wait for each other in the loop."""
    stage, shader = schedule.stage, groups.shader
    length = stage.key.extent // stage.split.extent
    start, end = f"split * {length}u", f"(split + 1u) * {length}u"
    if stage.key_range:
        first = shader.scalar("first_key", stage.key_range[0], [stage.query])
        last = shader.scalar("last_key", stage.key_range[1], [stage.query])
        count, final = groups.per_workgroup * schedule.rows, stage.query.extent - 1
        start = f"max({start}, u32(max({first}(blocks * {count}u), 0)))"
        latest = f"min(blocks * {count}u + {count - 1}u, {final}u)"
        end = f"min({end}, u32(max({last}({latest}), 0)) + 1u)"
    if not shader.chained:
        return f"let key_start = {start};\nlet key_end = {end};"
    shader.shared("span", "vec2u", 1)  # A compiler cannot see that `unit` is uniform.
    return f"""if (thread == 0u) {{
            span[0] = vec2u({start}, {end});
        }}
        let key_start = workgroupUniformLoad(&span[0]).x;
        let key_end = workgroupUniformLoad(&span[0]).y;"""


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
    k = shader.vector("k_prologue", stage.k, [stage.batch, stage.head, stage.key, stage.depth])
    v = shader.vector("v_prologue", stage.v, [stage.batch, stage.head, stage.key, stage.width])
    for j in range(schedule.unroll):
        key = f"first + key_part + {j * schedule.key_partitions}u"
        lines += [f"let valid{j} = {key} < key_end;", f"let key{j} = min({key}, key_end - 1u);"]
        lines += _row(schedule, f"k{j}", k, f"key{j}", stage.depth)
        lines += _row(schedule, f"v{j}", v, f"key{j}", stage.width)
    return lines


def _attend(schedule: AttentionSchedule, shader: Shader, i: int) -> str:
    """Adds this round's keys to one query's softmax."""
    stage, keys, partition = (
        schedule.stage,
        range(schedule.unroll),
        ThreadGroups(shader, schedule.across, 1),
    )
    place = [stage.batch, stage.head, stage.query, stage.key]
    score_mod = shader.scalar("score_mod", stage.score, place, [Code("product")])
    lines = [f"var m_new = m{i};"]
    for j in keys:
        terms = " + ".join(f"q{i}_{part} * k{j}_{part}" for part in schedule.parts(stage.depth))
        total = partition.reduce("sum", f"dot({terms}, vec4f(1))")
        lines.append(f"let score{j} = {score_mod}(batch, head, query{i}, key{j}, {total});")
        lines.append(f"m_new = max(m_new, score{j});")
    weights = [f"exp(score{j} - m_new)" for j in keys]
    if stage.in_f16:
        lines.append(f"m_new = select(m_new, {_call(shader, 'ceil_ln2', 'm_new')}, m_new > m{i});")
        weights = [_call(shader, "round_f16", weight) for weight in weights]
    lines += [f"let alpha = exp(m{i} - m_new);", f"m{i} = m_new;"]
    lines += [f"let p{j} = select(0f, {weights[j]}, valid{j});" for j in keys]
    lines.append(f"l{i} = l{i} * alpha + {' + '.join(f'p{j}' for j in keys)};")
    for part in schedule.parts(stage.width):
        weighted = " + ".join(f"p{j} * v{j}_{part}" for j in keys)
        lines.append(f"acc{i}_{part} = acc{i}_{part} * alpha + {weighted};")
    return "\n".join(["{", *lines, "}"])


def _call(shader: Shader, function: str, argument: str) -> str:
    return call(function, [Code(argument)], shader.functions)


def _merge_partitions(schedule: AttentionSchedule, groups: ThreadGroups, i: int) -> str:
    """Declares `scale`, by which a partition's sums become its share of one query's result."""
    stage, shader = schedule.stage, groups.shader
    maximum, total = f"m{i}", f"l{i}"
    if schedule.key_partitions > 1:
        maximum = groups.reduce("max", maximum)
        total = f"{groups.reduce('sum', f'{total} * alpha{i}')} / {schedule.across}f"
    lines = [
        f"let m_all{i} = {maximum};",
        f"let alpha{i} = exp(m{i} - m_all{i});",
        f"let l_all{i} = max({total}, 1e-30f);",
        f"let scale{i} = alpha{i} / l_all{i};",
    ]
    if stage.lse_stores:
        row, lse = [stage.batch, stage.head, stage.query, stage.split], Code("lse")
        keep = shader.stores("store_lse", stage.lse_stores, row, [lse], vector=False)
        stored = f"{keep}(batch, head, query{i}, split, m_all{i} + log(l_all{i}));"
        lines.append(groups.store(stored, first_lanes=1))
    return "\n".join(lines)


def _store(schedule: AttentionSchedule, groups: ThreadGroups) -> str:
    stage, shader, parts = schedule.stage, groups.shader, schedule.parts(schedule.stage.width)
    place = [stage.batch, stage.head, stage.query, stage.split, stage.width]
    output, vectors = Code("output", vector=True), ceil_div(stage.width.extent, LANES)
    store = shader.stores("epilogue", stage.stores, place, [output], vector=True)

    def finish(entry: str, totals: list[str]) -> str:
        guards = {
            f"query < {stage.query.extent}u": stage.query.extent % schedule.rows > 0,
            f"vector < {vectors}u": vectors % schedule.across > 0,
        }
        stored = f"{store}(batch, head, query, split, vector, {totals[0]});"
        return f"""let query = block * {schedule.rows}u + {entry} / {len(parts)}u;
            let vector = column + {entry} % {len(parts)}u * {schedule.across}u;
            {groups.store(when_all(guards, stored))}"""

    entries = [[f"acc{i}_{part} * scale{i}"] for i, part in product(range(schedule.rows), parts)]
    return shared_sum(shader, schedule.key_partitions, schedule.across, entries, finish)
