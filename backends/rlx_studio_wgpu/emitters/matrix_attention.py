"""The attention emitter for subgroup matrices, which multiply both q by k and the weights by v.

A workgroup owns a block of one head's queries, and each thread the softmax of one of them. The
scores pass through that thread's line of workgroup memory, and return as f16 weights. Rescaling
the opaque sums takes another such trip, so a query's reference `m` moves only when a score
outgrows it by a wide margin. It is a multiple of ln 2, so the weights round as they always would.
"""

from collections.abc import Callable
from itertools import product

from rlx_studio.ir.index import Variable
from rlx_studio.schedule.matrix_attention import MatrixAttentionSchedule
from rlx_studio.schedule.sizes import CHUNK, LANES, ceil_div
from rlx_studio_wgpu.emitters.matrix_staging import Panel, helper, widened
from rlx_studio_wgpu.emitters.thread_groups import unravel
from rlx_studio_wgpu.wgsl import matrices
from rlx_studio_wgpu.wgsl.functions import call
from rlx_studio_wgpu.wgsl.matrices import STAGED
from rlx_studio_wgpu.wgsl.shader import Shader
from rlx_studio_wgpu.wgsl.text import LARGEST, Code, when

_HEADROOM = 8
"""How far a score may pass `m`. The exponential of this is well within f16's range."""

_BARRIER = "workgroupBarrier();"


def emit(schedule: MatrixAttentionSchedule, shader: Shader) -> tuple[int, str]:
    schedule = schedule.clamped()
    return schedule.workgroups, "\n".join(_Emitter(schedule, shader).lines())


def _lines_from(first: str, last: str) -> Callable[[str], str]:
    return lambda line: f"batch, head, min({first} + {line}, {last})"


class _Emitter:
    def __init__(self, schedule: MatrixAttentionSchedule, shader: Shader) -> None:
        self.schedule, self.shader = schedule, shader
        self.stage = stage = schedule.stage
        self.size = size = schedule.matrix.size
        self.pitch = schedule.keys // LANES + 1
        """Of the queries' lines of scores."""
        self.rows = range(schedule.matrix.lanes // size)
        self.depths = range(ceil_div(stage.depth.extent, size))
        self.widths = range(ceil_div(stage.width.extent, size))
        shader.use_matrices(schedule.staged_vectors)
        shader.shared("outgrown", "u32", 1)

        def panel(name: str, line: Variable, lines: int, along: Variable, start: int) -> Panel:
            axes, shape = (
                [stage.batch, stage.head, line, along],
                (lines, schedule.chunks(along.extent)),
            )
            return Panel(shader, name, getattr(stage, name), axes, shape, start)

        self.q = panel("q", stage.query, schedule.threads, stage.depth, 0)
        self.k = panel("k", stage.key, schedule.keys, stage.depth, schedule.threads * self.pitch)
        self.v = panel("v", stage.key, schedule.keys, stage.width, self.k.end)

    def lines(self) -> list[str]:
        """The last queries see the most keys, so their workgroups start first."""
        stage, queries, keys = self.stage, self.schedule.threads, self.schedule.keys
        block, last = (
            Variable("block", ceil_div(stage.query.extent, queries)),
            stage.query.extent - 1,
        )
        return [
            unravel("workgroup", block, stage.batch, stage.head),
            f"let first_query = ({block.extent - 1}u - block) * {queries}u;",
            f"let query = min(first_query + thread, {last}u);",
            f"let line = thread * {self.pitch}u;",
            *self._key_range(f"min(first_query + {queries - 1}u, {last}u)"),
            *(f"let {x}" for x in self.q.fetch(_lines_from("first_query", f"{last}u"))),
            *self._writes(self.q),
            *(f"var {x}" for x in self._fetches("key_start")),
            _BARRIER,
            *(
                f"let q{i}_{d}_matrix = {self._left(i, d, self.q.pitch)};"
                for i, d in product(self.rows, self.depths)
            ),
            *(f"var acc{i}_{w} = {matrices.ZEROS};" for i, w in product(self.rows, self.widths)),
            f"var m = -{LARGEST};",
            "var l = 0f;",
            f"for (var first = key_start; first < key_end; first += {keys}u) {{",
            _BARRIER,
            *self._writes(self.k),
            *self._writes(self.v),
            _BARRIER,
            *self._fetches(f"first + {keys}u"),
            *self._scores(),
            _BARRIER,
            *self._softmax(),
            "if (workgroupUniformLoad(&outgrown[0]) == first + 1u) {",
            *self._rescale(),
            "}",
            *self._mix(),
            "}",
            *self._stores(),
        ]

    def _key_range(self, last_query: str) -> list[str]:
        stage, keys = self.stage, self.schedule.keys
        start, end = "0u", f"{stage.key.extent}u"
        if stage.key_range:
            first = self.shader.scalar("first_key", stage.key_range[0], [stage.query])
            last = self.shader.scalar("last_key", stage.key_range[1], [stage.query])
            start = f"u32(max({first}(first_query), 0)) / {keys}u * {keys}u"
            end = f"min({end}, u32(max({last}({last_query}), 0)) + 1u)"
        return [f"let key_start = {start};", f"let key_end = {end};"]

    def _fetches(self, first: str) -> list[str]:
        return [
            x for panel in (self.k, self.v) for x in panel.fetch(_lines_from(first, "key_end - 1u"))
        ]

    def _writes(self, panel: Panel) -> list[str]:
        """An operand that overflows is staged as NaN, since a score of -∞ would go unseen."""
        return [
            panel.write(chunk, helper(self.shader, "infinite_to_nan", panel.halves(chunk)))
            for chunk in panel.own()
        ]

    def _at(self, row: int, column: int, pitch: int) -> str:
        """A place in the lines of the subgroup's queries, by matrices down and vectors along."""
        own = f"{matrices.SUBGROUP} * {self.schedule.matrix.lanes * pitch}u"
        return f"{own} + {row * self.size * pitch + column}u"

    def _left(self, row: int, column: int, pitch: int) -> str:
        return matrices.load_left(self._at(row, column * self.size // CHUNK, pitch), pitch)

    def _corner(self, panel: Panel, key: int, column: int) -> str:
        return f"{panel.start + key * self.size * panel.pitch + column * self.size // CHUNK}u"

    def _scores(self) -> list[str]:
        lines = []
        for j in range(self.schedule.columns):
            lines += ["{", *(f"var s{i} = {matrices.ZEROS};" for i in self.rows)]
            for d in self.depths:
                loaded = matrices.load_right(self._corner(self.k, j, d), self.k.pitch)
                lines.append(f"let b{d} = {loaded};")
                lines += [
                    matrices.accumulate(f"s{i}", f"q{i}_{d}_matrix", f"b{d}") for i in self.rows
                ]
            for i in self.rows:
                at = self._at(i, j * self.size // LANES, self.pitch)
                lines.append(matrices.store_sums(f"s{i}", at, self.pitch))
            lines.append("}")
        return lines

    def _softmax(self) -> list[str]:
        """Leaves the weights in the first half of the line, and `alpha` for the earlier sums."""
        stage, shader, keys = self.stage, self.shader, self.schedule.keys
        place, count = [stage.batch, stage.head, stage.query, stage.key], keys // LANES
        products, vectors = [Code("product", vector=True)], ceil_div(stage.key.extent, LANES)
        score_mod = shader.vector("score_mod", stage.score, place, products, f"-{LARGEST}")
        lines = []
        for x in range(count):
            key, raw = f"first / {LANES}u + {x}u", f"bitcast<vec4f>({STAGED}[line + {x}u])"
            score = f"{score_mod}(batch, head, query, {key}, {raw})"
            if vectors % count:
                score = f"{score_mod}(batch, head, query, min({key}, {vectors - 1}u), {raw})"
                score = f"select(vec4f(-{LARGEST}), {score}, {key} < {vectors}u)"
            lines.append(f"let score{x} = {score};")
            lines.append(f"highest = max(highest, score{x});" if x else "var highest = score0;")
        lines.append(f"""let top = max(max(highest.x, highest.y), max(highest.z, highest.w));
            var alpha = 1f;
            if (top > m + {_HEADROOM}f) {{
                let m_new = {call("ceil_ln2", [Code("top")], shader.functions)};
                alpha = exp(m - m_new);
                m = m_new;
                l *= alpha;
                if (first > key_start) {{
                    outgrown[0] = first + 1u;
                }}
            }}""")
        for x in range(count // 2):
            weights = f"array(exp(score{2 * x} - m), exp(score{2 * x + 1} - m))"
            lines += [
                f"let p{x} = {helper(shader, 'to_halves', weights)};",
                f"{STAGED}[line + {x}u] = p{x};",
                f"let rounded{x} = {widened(shader, f'p{x}')};",
                f"l += dot(rounded{x}[0] + rounded{x}[1], vec4f(1));",
            ]
        return lines

    def _through_lines(self, w: int, each: Callable[[int, str], str]) -> list[str]:
        """Puts a column of the sums in the second half of the lines, and runs `each` on the
        number and the place of every vector of the thread's own."""
        half, vectors = self.schedule.keys // CHUNK, range(self.size // LANES)
        return [
            *(
                matrices.store_sums(f"acc{i}_{w}", self._at(i, half, self.pitch), self.pitch)
                for i in self.rows
            ),
            _BARRIER,
            *(each(x, f"{STAGED}[line + {half + x}u]") for x in vectors),
            _BARRIER,
        ]

    def _rescale(self) -> list[str]:
        lines, half = [], self.schedule.keys // CHUNK
        for w in self.widths:
            lines += self._through_lines(
                w, lambda _, sums: f"{sums} = bitcast<vec4u>(bitcast<vec4f>({sums}) * alpha);"
            )
            for i in self.rows:
                loaded = matrices.load_sums(self._at(i, half, self.pitch), self.pitch)
                lines.append(f"acc{i}_{w} = {loaded};")
            lines.append(_BARRIER)
        return lines

    def _mix(self) -> list[str]:
        lines = []
        for j in range(self.schedule.columns):
            lines += ["{", *(f"let a{i} = {self._left(i, j, self.pitch)};" for i in self.rows)]
            for w in self.widths:
                at = self._corner(self.v, j, w)
                lines.append(
                    f"let b{w} = {matrices.load_right(at, self.v.pitch, lines_along_k=False)};"
                )
                lines += [matrices.accumulate(f"acc{i}_{w}", f"a{i}", f"b{w}") for i in self.rows]
            lines.append("}")
        return lines

    def _stores(self) -> list[str]:
        stage, vectors = self.stage, ceil_div(self.stage.width.extent, LANES)
        place, output = (
            [stage.batch, stage.head, stage.query, stage.width],
            Code("output", vector=True),
        )
        epilogue = self.shader.stores("epilogue", stage.stores, place, [output], vector=True)
        ragged = stage.query.extent % self.schedule.threads > 0
        lines = [_BARRIER, "let scale = 1f / max(l, 1e-30f);"]
        for w in self.widths:

            def store(x: int, sums: str, first: int = w * self.size // LANES) -> str:
                stored = (
                    f"{epilogue}(batch, head, query, {first + x}u, bitcast<vec4f>({sums}) * scale);"
                )
                own = when(f"first_query + thread < {stage.query.extent}u", ragged, stored)
                return own if first + x < vectors else ""

            lines += self._through_lines(w, store)
        return lines
