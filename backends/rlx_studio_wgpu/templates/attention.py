"""Attention with an online softmax: no score is ever stored.

A team owns a few queries of one head. It is made of walkers, each a few lanes side by side along
a key's row, so that loads are adjacent. Each walker takes its share of the keys and keeps a softmax
of its own; they meet only at the end.
"""

from dataclasses import dataclass, replace
from itertools import product
from typing import Self

from rlx_studio.ir.index import Variable
from rlx_studio.ir.kernel import AttentionStage
from rlx_studio.ir.target import Target
from rlx_studio_wgpu.templates.fold import fold
from rlx_studio_wgpu.templates.team import Teams, unravel
from rlx_studio_wgpu.wgsl.shader import Shader
from rlx_studio_wgpu.wgsl.text import LANES, LARGEST, Code, ceil_div, power_of_two, when

MAX_VECTORS = 4
"""Of one row, that a lane holds on a software adapter, which is slow to compile many more."""
TEAMS_TO_FILL_A_GPU = 512
THREADS_TO_FILL_A_GPU = 1 << 15


@dataclass(frozen=True)
class Attention:
    stage: AttentionStage
    threads: int
    lanes: int
    unroll: int
    """Keys that a walker takes at a time."""
    across: int
    """The lanes of a walker."""
    rows: int = 1
    """The queries that a team owns. They share each load of a key and a value."""
    name = "attention"

    @classmethod
    def scheduled(cls, stage: AttentionStage, target: Target) -> Self:
        """Queries share a team only while there are teams enough, and walkers make up the rest."""
        vectors = ceil_div(max(stage.depth.extent, stage.width.extent), LANES)
        whole = min(power_of_two(vectors), target.workgroup_threads)
        if target.software:
            across = max(min(whole, 8), whole // MAX_VECTORS)
            return cls(stage, max(across, 8), lanes=across, unroll=1, across=across)
        across = min(whole, max(4, min(32, whole // 2)))
        unroll = 4 if vectors <= 2 * across and stage.split.extent == 1 else 2
        unroll = unroll if target.subgroups else 1
        spans = stage.batch.extent * stage.head.extent * stage.split.extent
        teams = {rows: spans * ceil_div(stage.query.extent, rows) for rows in (1, 2, 4)}
        rows = max(x for x in teams if x == 1 or (x <= unroll and teams[x] >= TEAMS_TO_FILL_A_GPU))
        keys = stage.key.extent // stage.split.extent
        streaming = stage.split.extent > 1  # Twice the threads hide the wait for a long cache.
        filling = ceil_div(THREADS_TO_FILL_A_GPU * (1 + streaming), teams[rows] * across)
        walkers = min(max(filling, min(8, keys // 32)), ceil_div(keys, unroll))
        lanes = min(across * power_of_two(walkers), target.workgroup_threads)
        own = lanes * power_of_two(ceil_div(stage.query.extent, rows))
        return cls(stage, max(lanes, min(own, 128), 32), lanes, unroll, across, rows)

    @property
    def _walkers(self) -> int:
        return self.lanes // self.across

    def _parts(self, axis: Variable) -> range:
        """The vectors of a row that one lane holds."""
        return range(ceil_div(axis.extent, LANES * self.across))

    def write(self, shader: Shader) -> tuple[int, str]:
        rows, across = min(self.rows, self.stage.query.extent), min(self.across, self.lanes)
        return replace(self, rows=rows, across=across, unroll=max(self.unroll, 1))._write(shader)

    def _write(self, shader: Shader) -> tuple[int, str]:
        stage, rows = self.stage, range(self.rows)
        block = Variable("block", ceil_div(stage.query.extent, self.rows))
        teams = Teams(shader, self.lanes, block.extent)
        blocks = Variable("blocks", teams.workgroups)
        q = shader.vector("q", stage.q, [stage.batch, stage.head, stage.query, stage.depth])
        lines = [
            unravel("group", stage.batch, stage.head, stage.split, blocks),
            teams.enter(block, group="blocks"),
            self._span(teams),
            f"let walker = thread % {self.lanes}u / {self.across}u;",
            f"let column = thread % {self.across}u;",
        ]
        for i in rows:
            lines += [
                f"let query{i} = min(block * {self.rows}u + {i}u, {stage.query.extent - 1}u);",
                *self._row(f"q{i}", q, f"query{i}", stage.depth),
                f"var highest{i} = -{LARGEST};",
                f"var weight{i} = 0f;",
                *(f"var sum{i}_{part} = vec4f();" for part in self._parts(stage.width)),
            ]
        lines += [
            f"for (var first = start; first < keys; first += {self._walkers * self.unroll}u) {{",
            *self._load_keys(shader),
            *(self._attend(shader, i) for i in rows),
            "}",
            *(self._join_walkers(teams, i) for i in rows),
            self._store(teams),
        ]
        spans = stage.batch.extent * stage.head.extent * stage.split.extent
        return spans * teams.workgroups, "\n".join(lines)

    def _span(self, teams: Teams) -> str:
        """Declares `start` and `keys`, between which lie all the keys that the workgroup needs.
        They must be the same for every thread, because lanes wait for each other in the loop."""
        stage, shader = self.stage, teams.shader
        length = stage.key.extent // stage.split.extent
        start, end = f"split * {length}u", f"(split + 1u) * {length}u"
        if stage.reach:
            first = shader.scalar("first_key", stage.reach[0], [stage.query])
            last = shader.scalar("last_key", stage.reach[1], [stage.query])
            count, final = teams.per_workgroup * self.rows, stage.query.extent - 1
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

    def _row(self, name: str, function: str, row: str, axis: Variable) -> list[str]:
        """Declares this lane's vectors of a row. Those past its end are zero."""
        lines, vectors = [], ceil_div(axis.extent, LANES)
        for part in self._parts(axis):
            column = f"column + {part * self.across}u"
            value = f"{function}(batch, head, {row}, {column})"
            if (part + 1) * self.across > vectors:
                value = f"{function}(batch, head, {row}, min({column}, {vectors - 1}u))"
                value = f"select(vec4f(), {value}, {column} < {vectors}u)"
            lines.append(f"let {name}_{part} = {value};")
        return lines

    def _load_keys(self, shader: Shader) -> list[str]:
        stage, lines = self.stage, list[str]()
        k = shader.vector("k", stage.k, [stage.batch, stage.head, stage.key, stage.depth])
        v = shader.vector("v", stage.v, [stage.batch, stage.head, stage.key, stage.width])
        for j in range(self.unroll):
            key = f"first + walker + {j * self._walkers}u"
            lines += [f"let real{j} = {key} < keys;", f"let key{j} = min({key}, keys - 1u);"]
            lines += self._row(f"k{j}", k, f"key{j}", stage.depth)
            lines += self._row(f"v{j}", v, f"key{j}", stage.width)
        return lines

    def _attend(self, shader: Shader, i: int) -> str:
        """Adds this round's keys to one query's softmax."""
        stage, keys, walker = self.stage, range(self.unroll), Teams(shader, self.across, 1)
        place = [stage.batch, stage.head, stage.query, stage.key]
        scored = shader.scalar("scored", stage.score, place, [Code("product")])
        lines = [f"var raised = highest{i};"]
        for j in keys:
            terms = " + ".join(f"q{i}_{part} * k{j}_{part}" for part in self._parts(stage.depth))
            total = walker.reduce("sum", f"dot({terms}, vec4f(1))")
            lines.append(f"let score{j} = {scored}(batch, head, query{i}, key{j}, {total});")
            lines.append(f"raised = max(raised, score{j});")
        lines += [f"let fade = exp(highest{i} - raised);", f"highest{i} = raised;"]
        lines += [f"let share{j} = select(0f, exp(score{j} - raised), real{j});" for j in keys]
        lines.append(f"weight{i} = weight{i} * fade + {' + '.join(f'share{j}' for j in keys)};")
        for part in self._parts(stage.width):
            mixed = " + ".join(f"share{j} * v{j}_{part}" for j in keys)
            lines.append(f"sum{i}_{part} = sum{i}_{part} * fade + {mixed};")
        return "\n".join(["{", *lines, "}"])

    def _join_walkers(self, teams: Teams, i: int) -> str:
        """Declares `scale`, by which a walker's sums become its share of one query's result."""
        stage, shader = self.stage, teams.shader
        highest, weight = f"highest{i}", f"weight{i}"
        if self._walkers > 1:
            highest = teams.reduce("max", highest)
            weight = f"{teams.reduce('sum', f'{weight} * fade{i}')} / {self.across}f"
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

    def _store(self, teams: Teams) -> str:
        stage, shader, parts = self.stage, teams.shader, self._parts(self.stage.width)
        place = [stage.batch, stage.head, stage.query, stage.split, stage.width]
        mixed, vectors = Code("mixed", vector=True), ceil_div(stage.width.extent, LANES)
        store = shader.stores("store", stage.stores, place, [mixed], vector=True)

        def finish(entry: str, totals: list[str]) -> str:
            guards = [f"query < {stage.query.extent}u"] * (stage.query.extent % self.rows > 0)
            guards += [f"vector < {vectors}u"] * (vectors % self.across > 0)
            call = f"{store}(batch, head, query, split, vector, {totals[0]});"
            return f"""let query = block * {self.rows}u + {entry} / {len(parts)}u;
                let vector = column + {entry} % {len(parts)}u * {self.across}u;
                {teams.store(when(" && ".join(guards), bool(guards), call))}"""

        entries = [[f"sum{i}_{part} * scale{i}"] for i, part in product(range(self.rows), parts)]
        return fold(shader, self._walkers, self.across, entries, finish)
