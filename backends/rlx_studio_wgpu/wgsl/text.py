"""WGSL text helpers: typed expressions, guards, loops and indentation."""

from collections.abc import Callable
from typing import NamedTuple

from rlx_studio.ir.types import DType
from rlx_studio.schedule.sizes import ROLLED

LOWEST_INTEGER, LARGEST_INTEGER = "i32(-2147483648)", "2147483647i"
LARGEST = "3.4028234e38f"

_SCALARS = {DType.F32: "f32", DType.I32: "i32", DType.BOOL: "bool"}
_VECTORS = {DType.F32: "vec4f", DType.I32: "vec4i", DType.BOOL: "vec4<bool>"}


class Code(NamedTuple):
    text: str
    dtype: DType = DType.F32
    vector: bool = False

    @property
    def type(self) -> str:
        return type_name(self.dtype, self.vector)

    def widened(self) -> "Code":
        return (
            self if self.vector else Code(f"{_VECTORS[self.dtype]}({self.text})", self.dtype, True)
        )

    def lane(self, lane: int) -> "Code":
        return Code(f"{self.text}.{'xyzw'[lane]}", self.dtype) if self.vector else self


def type_name(dtype: DType, vector: bool) -> str:
    return (_VECTORS if vector else _SCALARS)[dtype]


def when(condition: str, needed: bool, body: str) -> str:
    """`body`, under a guard only where the shapes call for one."""
    return f"if ({condition}) {{\n{body}\n}}" if needed else body


def when_all(conditions: dict[str, bool], body: str) -> str:
    """`body`, under those of the conditions that are marked as needed."""
    guard = " && ".join(condition for condition, needed in conditions.items() if needed)
    return when(guard, bool(guard), body)


def strided_loop(count: int, lanes: int, unroll: int, body: Callable[[str], str]) -> str:
    """`body(i)` for each `i` below `count`, divided among a thread group by its `lane`.

    wgpu bounds every loop at a cost, so up to `unroll` rounds are written out in full. A
    `ROLLED` loop adds `id.z`, which is always 0, to its length.
    """

    def index(*offsets: str) -> str:
        terms = [x for x in offsets if x != "0u"]
        return " + ".join(["lane", *terms] if lanes > 1 else terms) or "0u"

    stride = lanes * max(unroll, 1)
    looped = count // stride * stride if count > stride else 0
    bound = f"{looped}u + id.z" if unroll == ROLLED else f"{looped}u"
    lines = []
    if looped:
        rounds = (body(index("done", f"{start}u")) for start in range(0, stride, lanes))
        lines += [f"for (var done = 0u; done < {bound}; done += {stride}u) {{", *rounds, "}"]
    for start in range(looped, count, lanes):
        lines.append(
            when(f"lane < {count - start}u", start + lanes > count, body(index(f"{start}u")))
        )
    return "\n".join(lines)


def indent(source: str) -> str:
    """Lay out lines by their braces, so that templates need not."""
    lines, depth = [], 0
    for line in map(str.strip, source.splitlines()):
        if line or not depth:
            lines.append("  " * (depth - line.startswith("}")) + line)
        depth += line.count("{") - line.count("}")
    return "\n".join(lines) + "\n"
