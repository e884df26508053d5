"""Staging an operand of subgroup matrices: through its prologue, into f16 in workgroup memory.

A thread fetches its chunks into registers one round ahead, and converts them only as it writes
them, so that the wait for memory overlaps the multiplications.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from rlx_studio.ir.index import Variable
from rlx_studio.ir.kernel import Expression, unrounded
from rlx_studio.schedule.sizes import CHUNK, LANES, ceil_div
from rlx_studio_wgpu.emitters.matmul import scatter
from rlx_studio_wgpu.wgsl.matrices import STAGED
from rlx_studio_wgpu.wgsl.shader import Shader

_HELPERS = {
    "to_halves": """(x: array<vec4f, 2>) -> vec4u {
        return vec4u(bitcast<vec2u>(vec4h(x[0])), bitcast<vec2u>(vec4h(x[1])));
    }""",
    "from_halves": """(x: vec4u) -> array<vec4f, 2> {
        return array(vec4f(bitcast<vec4h>(x.xy)), vec4f(bitcast<vec4h>(x.zw)));
    }""",
    # Adding 1 to a half's exponent carries into its sign bit only if it is infinite or NaN.
    "infinite_to_nan": """(x: vec4u) -> vec4u {
        let carries = ((x & vec4u(0x7c007c00)) + vec4u(0x04000400)) & vec4u(0x80008000);
        return x | (carries >> vec4u(6));
    }""",
}


def helper(shader: Shader, name: str, argument: str) -> str:
    shader.functions[name] = f"fn {name}{_HELPERS[name]}"
    return f"{name}({argument})"


def widened(shader: Shader, halves: str) -> str:
    """A chunk's values in f32. `id.z` is zero, but hides where they came from: a driver may cancel
    a conversion to f16 against one back, and so lose the rounding."""
    return helper(shader, "from_halves", f"{halves} | vec4u(id.z)")


class Chunk(NamedTuple):
    """One that a thread stages in every round."""

    register: str
    line: str
    column: str


class Panel:
    """`lines` of an operand, each of `chunks` along its last axis, from `start` in the array."""

    def __init__(
        self,
        shader: Shader,
        name: str,
        operand: Expression,
        axes: Sequence[Variable],
        shape: tuple[int, int],
        start: int,
    ) -> None:
        value = unrounded(operand) or operand
        self._shader, self._name, self._axes = shader, name, axes
        self.lines, self.chunks = shape
        self.start, self.pitch = start, self.chunks + 1
        self.end = start + self.lines * self.pitch
        self._along_lines = scatter(value, axes[-1]) <= scatter(value, axes[-2])
        self._whole, name = axes[-1].extent % CHUNK == 0, f"{name}_prologue"
        self._in_halves = self._whole and shader.halves(name, value, axes)
        if self._in_halves:
            self._function = self._in_halves
        elif self._whole:
            body = shader.run_body(axes[-1], 2)
            self._function = shader.array(name, axes, body, "vec4f", body.run(value))
        else:
            self._function = shader.vector(name, value, axes)

    def own(self, turn: int = 0) -> Iterator[Chunk]:
        """Adjacent threads lie along whichever axis is the closer in memory. Threads past the last
        chunk stage it again. Each `turn` that is in flight has its own registers."""
        threads, total = self._shader.threads, self.lines * self.chunks
        side = self.chunks if self._along_lines else self.lines
        for number, first in enumerate(range(0, total, threads)):
            if threads == side:
                slow, fast = f"{number}u", "thread"
            elif threads % side == 0 and first + threads <= total:
                slow, fast = f"(thread / {side}u + {first // side}u)", f"thread % {side}u"
            else:
                place = f"min(thread + {first}u, {total - 1}u)"
                slow, fast = f"({place} / {side}u)", f"{place} % {side}u"
            line, column = (slow, fast) if self._along_lines else (fast, slow)
            yield Chunk(f"{self._name}_{turn}_{number}", line, column)

    def fetch(self, place: Callable[[str], str], first: str = "0u", turn: int = 0) -> list[str]:
        """An assignment to each register, from the `first` chunk on. `place` spells the leading
        arguments of the operand's prologue for a line of the panel."""
        return [
            f"{register} = {self._chunk(place(line), f'{first} + {column}')};"
            for register, line, column in self.own(turn)
        ]

    def halves(self, chunk: Chunk) -> str:
        """A register's values as f16, in which one that overflows is infinite."""
        if self._in_halves:
            return chunk.register
        return helper(self._shader, "to_halves", chunk.register)

    def write(self, chunk: Chunk, halves: str) -> str:
        return (
            f"{STAGED}[{self.start}u + {chunk.line} * {self.pitch}u + {chunk.column}] = {halves};"
        )

    def _chunk(self, place: str, index: str) -> str:
        """Values past the end of a line are zero."""
        extent = self._axes[-1].extent
        if extent % (self.chunks * CHUNK) == 0:
            return f"{self._function}({place}, {index})"

        def within(index: str, count: int, zeros: str, part: str = "") -> str:
            value = f"{self._function}({place}, min({index}, {count - 1}u)){part}"
            return f"select({zeros}, {value}, {index} < {count}u)"

        if self._in_halves:
            return within(index, extent // CHUNK, "vec4u()")
        vectors = (
            within(index, extent // CHUNK, "vec4f()", f"[{half}]")
            if self._whole
            else within(f"({index}) * 2u + {half}u", ceil_div(extent, LANES), "vec4f()")
            for half in (0, 1)
        )
        return f"array({', '.join(vectors)})"
