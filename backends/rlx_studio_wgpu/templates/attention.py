"""Attention with an online softmax: no score is ever stored.

A team owns one query of one head and walks the keys a tile at a time. Each lane scores one key of
the tile; then the lanes spread over the values' columns, and over the tile's keys if some are left.
"""

from dataclasses import dataclass
from typing import Self

from rlx_studio.ir.index import Variable
from rlx_studio.ir.kernel import AttentionStage
from rlx_studio.ir.target import Target
from rlx_studio_wgpu.templates.team import Teams, unravel
from rlx_studio_wgpu.wgsl.shader import Shader
from rlx_studio_wgpu.wgsl.text import (
    LANES,
    LARGEST,
    ROLLED,
    Code,
    ceil_div,
    power_of_two,
    sweep,
    when,
)

MOST_SUMS = 16
"""Vectors that one lane accumulates. Lavapipe takes minutes to compile many more."""


@dataclass(frozen=True)
class Attention:
    stage: AttentionStage
    threads: int
    lanes: int
    unroll: int
    name = "attention"

    @classmethod
    def scheduled(cls, stage: AttentionStage, target: Target) -> Self:
        decoding = stage.query.extent == 1
        if target.software:
            enough = power_of_two(ceil_div(stage.width.extent, LANES * MOST_SUMS))
            lanes = min(max(enough, 8 if decoding else 1), target.workgroup_threads)
            return cls(stage, threads=max(lanes, 8), lanes=lanes, unroll=ROLLED)
        if not decoding:
            return cls(stage, threads=128, lanes=32, unroll=16)
        lanes = min(
            max(32, power_of_two(stage.key.extent // stage.split.extent)),
            target.workgroup_threads,
            256,
        )
        return cls(stage, threads=lanes, lanes=lanes, unroll=16)

    @property
    def _vectors(self) -> int:
        return ceil_div(self.stage.width.extent, LANES)

    @property
    def _columns(self) -> int:
        """How many lanes lie side by side along a value row."""
        return min(self.lanes, power_of_two(self._vectors))

    @property
    def _sums(self) -> range:
        return range(ceil_div(self._vectors, self._columns))

    def write(self, shader: Shader) -> tuple[int, str]:
        stage = self.stage
        teams = Teams(shader, self.lanes, stage.query.extent)
        queries = Variable("queries", teams.workgroups)
        lines = [
            unravel("group", stage.batch, stage.head, stage.split, queries),
            teams.enter(stage.query, group="queries"),
            self._span(teams),
            f"let column = thread % {self._columns}u;",
            f"var highest = -{LARGEST};",
            "var total = 0f;",
            *(f"var sum{i} = vec4f();" for i in self._sums),
            f"for (var first = start; first < keys; first += {self.lanes}u) {{",
            self._weigh(teams),
            self._mix(shader),
            "}",
            self._finish(teams),
        ]
        spans = stage.batch.extent * stage.head.extent * stage.split.extent
        return spans * teams.workgroups, "\n".join(lines)

    def _span(self, teams: Teams) -> str:
        """Declares `start` and `keys`, between which lie all the keys that the workgroup needs.
        They must be the same for every thread, because the loop over them holds barriers."""
        stage, shader = self.stage, teams.shader
        length = stage.key.extent // stage.split.extent
        start, end = f"split * {length}u", f"(split + 1u) * {length}u"
        if stage.reach:
            first = shader.scalar("first_key", stage.reach[0], [stage.query])
            last = shader.scalar("last_key", stage.reach[1], [stage.query])
            count, final = teams.per_workgroup, stage.query.extent - 1
            start = f"max({start}, u32(max({first}(queries * {count}u), 0)))"
            latest = f"min(queries * {count}u + {count - 1}u, {final}u)"
            end = f"min({end}, u32(max({last}({latest}), 0)) + 1u)"
        if not shader.chained:
            return f"let start = {start};\nlet keys = {end};"
        shader.shared("span", "vec2u", 1)  # A compiler cannot see that `unit` is uniform.
        return f"""if (thread == 0u) {{
                span[0] = vec2u({start}, {end});
            }}
            let start = workgroupUniformLoad(&span[0]).x;
            let keys = workgroupUniformLoad(&span[0]).y;"""

    def _weigh(self, teams: Teams) -> str:
        stage, shader = self.stage, teams.shader
        batch, head, query, key = stage.batch, stage.head, stage.query, stage.key
        q = shader.vector("q", stage.q, [batch, head, query, stage.depth])
        k = shader.vector("k", stage.k, [batch, head, key, stage.depth])
        scored = shader.scalar("scored", stage.score, [batch, head, query, key], [Code("product")])
        term = f"product += {q}(batch, head, query, {{0}}) * {k}(batch, head, key, {{0}});"
        return f"""let key = first + thread % {self.lanes}u;
            var score = -{LARGEST};
            if (key < keys) {{
                var product = vec4f();
                {sweep(ceil_div(stage.depth.extent, LANES), 1, self.unroll, term.format)}
                score = {scored}(batch, head, query, key, dot(product, vec4f(1)));
            }}
            let raised = max(highest, {teams.reduce("max", "score")});
            let fade = exp(highest - raised);
            let weight = select(0f, exp(score - raised), key < keys);
            highest = raised;
            total = total * fade + weight;"""

    def _mix(self, shader: Shader) -> str:
        stage, columns = self.stage, self._columns
        v = shader.vector("v", stage.v, [stage.batch, stage.head, stage.key, stage.width])

        def add(weight: str, key: str) -> str:
            own = (f"min(column + {i * columns}u, {self._vectors - 1}u)" for i in self._sums)
            return "\n".join(
                f"sum{i} += {weight} * {v}(batch, head, {key}, {column});"
                for i, column in enumerate(own)
            )

        def add_from_team(turn: str) -> str:
            return add(
                f"weights[thread - column + {turn}]", f"min(key - column + {turn}, keys - 1u)"
            )

        faded = "\n".join(f"sum{i} *= fade;" for i in self._sums)
        if self.lanes == 1:
            return f"{faded}\n{add('weight', 'key')}"
        shader.shared("weights", "f32", shader.threads)
        return f"""{faded}
            weights[thread] = weight;
            workgroupBarrier();
            {sweep(columns, 1, self.unroll, add_from_team)}
            workgroupBarrier();"""

    def _finish(self, teams: Teams) -> str:
        stage, shader, columns = self.stage, teams.shader, self._columns
        row = [stage.batch, stage.head, stage.query, stage.split]
        mixed = [Code("mixed", vector=True)]
        store = shader.stores("store", stage.stores, [*row, stage.width], mixed, vector=True)
        lines = [f"let weight = max({teams.reduce('sum', 'total')}, 1e-30f);"]
        if stage.weight_stores:
            keep = shader.stores(
                "store_weight", stage.weight_stores, row, [Code("logarithm")], vector=False
            )
            lines.append(
                teams.store(f"{keep}(batch, head, query, split, highest + log(weight));", 1)
            )
        stores = []
        if columns < self.lanes:
            shader.shared("sums", "vec4f", shader.threads)
            lines += ["sums[thread] = sum0;", "workgroupBarrier();"]
            stores += [f"sum0 += sums[thread + {x}u];" for x in range(columns, self.lanes, columns)]
        for i in self._sums:
            column = f"column + {i * columns}u"
            call = f"{store}(batch, head, query, split, {column}, sum{i} / weight);"
            stores.append(
                when(f"{column} < {self._vectors}u", (i + 1) * columns > self._vectors, call)
            )
        return "\n".join([*lines, teams.store("\n".join(stores), first_lanes=columns)])
