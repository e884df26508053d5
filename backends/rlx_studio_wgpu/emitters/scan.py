"""The gated delta rule. The memory's columns never mix, so a team keeps one in its registers."""

from rlx_studio.schedule.rows import ScanSchedule
from rlx_studio.schedule.sizes import LANES, ceil_div
from rlx_studio_wgpu.emitters.team import Teams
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
    teams = Teams(shader, schedule.lanes, batch.extent * head.extent * column.extent)
    q = shader.vector("q", stage.q, [batch, token, head, depth])
    k = shader.vector("k", stage.k, [batch, token, head, depth])
    v = shader.scalar("v", stage.v, [batch, token, head, column])
    decay = shader.scalar("decay", stage.decay, [batch, token, head])
    beta = shader.scalar("beta", stage.beta, [batch, token, head])
    start = shader.vector("start", stage.memory, [batch, head, column, depth])
    variables = [batch, stage.row, head, column]
    store = shader.stores("store", stage.stores, variables, [Code("result")], vector=False)

    vectors = ceil_div(depth.extent, LANES)
    parts = range(ceil_div(vectors, schedule.lanes))

    def each(statement: str) -> str:
        """For every vector of the column that this lane holds. One past the end holds zeros."""
        return "\n".join(statement.replace("#", str(part)) for part in parts)

    def held(call: str) -> str:
        return f"select(vec4f(), {call}, depth# < {vectors}u)" if vectors % schedule.lanes else call

    def total(vector: str) -> str:
        return teams.reduce(
            "sum", " + ".join(f"dot({vector}, m#)".replace("#", str(x)) for x in parts)
        )

    keep = f"""for (var i = 0u; i < {LANES}u; i++) {{
            if (depth# * {LANES}u + i < {depth.extent}u) {{
                {store}(batch, {token.extent}u + depth# * {LANES}u + i, head, column, m#[i]);
            }}
        }}"""
    code = f"""{teams.enter(batch, head, column)}
        {each(f"let depth# = thread % {schedule.lanes}u + #u * {schedule.lanes}u;")}
        {each(f"var m# = {held(f'{start}(batch, head, column, depth#)')};")}
        for (var token = 0u; token < {token.extent}u; token++) {{
            {each(f"let key# = {held(f'{k}(batch, token, head, depth#)')};")}
            {each(f"m# *= exp({decay}(batch, token, head));")}
            let recalled = {total("key#")};
            let surprise = {v}(batch, token, head, column) - recalled;
            let delta = {beta}(batch, token, head) * surprise;
            {each("m# += key# * delta;")}
            let result = {total(held(f"{q}(batch, token, head, depth#)"))};
            {teams.store(f"{store}(batch, token, head, column, result);", first_lanes=1)}
        }}
        {teams.store(each(keep))}"""
    return teams.workgroups, code
