"""The emitter of the gated delta rule: a thread group keeps a column of the state in registers."""

from rlx_studio.schedule.rows import ScanSchedule
from rlx_studio.schedule.sizes import LANES, ceil_div
from rlx_studio_wgpu.emitters.thread_groups import ThreadGroups
from rlx_studio_wgpu.wgsl.shader import Shader
from rlx_studio_wgpu.wgsl.text import Code


def emit(schedule: ScanSchedule, shader: Shader) -> tuple[int, str]:
    stage = schedule.stage
    batch, token, head, depth, column = (
        stage.batch,
        stage.token,
        stage.head,
        stage.depth,
        stage.column,
    )
    groups = ThreadGroups(shader, schedule.lanes, batch.extent * head.extent * column.extent)
    q = shader.vector("q_prologue", stage.q, [batch, token, head, depth])
    k = shader.vector("k_prologue", stage.k, [batch, token, head, depth])
    v = shader.scalar("v_prologue", stage.v, [batch, token, head, column])
    decay = shader.scalar("decay", stage.decay, [batch, token, head])
    beta = shader.scalar("beta", stage.beta, [batch, token, head])
    start = shader.vector("initial_state", stage.memory, [batch, head, column, depth])
    variables = [batch, stage.row, head, column]
    store = shader.stores("epilogue", stage.stores, variables, [Code("result")], vector=False)

    vectors = ceil_div(depth.extent, LANES)
    parts = range(ceil_div(vectors, schedule.lanes))

    def each(statement: str) -> str:
        """For every vector of the column that this lane holds. One past the end holds zeros."""
        return "\n".join(statement.replace("#", str(part)) for part in parts)

    def held(load: str, at: str = "batch, token, head") -> str:
        if vectors % schedule.lanes == 0:
            return f"{load}({at}, depth#)"
        return f"select(vec4f(), {load}({at}, min(depth#, {vectors - 1}u)), depth# < {vectors}u)"

    def total(vector: str) -> str:
        return groups.reduce(
            "sum", " + ".join(f"dot({vector}, m#)".replace("#", str(x)) for x in parts)
        )

    keep = f"""for (var i = 0u; i < {LANES}u; i++) {{
            if (depth# * {LANES}u + i < {depth.extent}u) {{
                {store}(batch, {token.extent}u + depth# * {LANES}u + i, head, column, m#[i]);
            }}
        }}"""
    code = f"""{groups.enter(batch, head, column)}
        {each(f"let depth# = thread % {schedule.lanes}u + #u * {schedule.lanes}u;")}
        {each(f"var m# = {held(start, 'batch, head, column')};")}
        for (var token = 0u; token < {token.extent}u; token++) {{
            {each(f"let key# = {held(k)};")}
            {each(f"m# *= exp({decay}(batch, token, head));")}
            let v_old = {total("key#")};
            let v_error = {v}(batch, token, head, column) - v_old;
            let delta = {beta}(batch, token, head) * v_error;
            {each("m# += key# * delta;")}
            let result = {total(held(q))};
            {groups.store(f"{store}(batch, token, head, column, result);", first_lanes=1)}
        }}
        {groups.store(each(keep))}"""
    return groups.workgroups, code
