"""Thread groups: a power of two of adjacent threads that work on one item, and their reductions."""

import math
from dataclasses import dataclass
from typing import Literal

from rlx_studio.ir.index import Variable
from rlx_studio.schedule.sizes import ceil_div
from rlx_studio_wgpu.wgsl.shader import Shader
from rlx_studio_wgpu.wgsl.text import when_all

Combine = Literal["sum", "max"]

LARGEST_SUBGROUP = 128
USUAL_SUBGROUP = 32
"""For this size a reduction has no loop, which wgpu would bound and no driver then unroll."""
QUAD = 4
"""The smallest subgroup that WebGPU allows."""

COMBINE: dict[Combine, str] = {"sum": "{} + {}", "max": "max({}, {})"}
_SUBGROUP: dict[Combine, str] = {"sum": "subgroupAdd", "max": "subgroupMax"}
_SUFFIX = {"f32": "", "i32": "_i32", "vec4f": "_vec4f"}
_DEAL = """fn deal(four: vec4f, thread: u32) -> f32 {
    let upper = thread % 4u >= 2u;
    let given = subgroupShuffleXor(select(four.zw, four.xy, upper), 2u);
    let two = select(four.xy, four.zw, upper) + given;
    let odd = thread % 2u == 1u;
    return select(two.x, two.y, odd) + subgroupShuffleXor(select(two.y, two.x, odd), 1u);
}"""


@dataclass(frozen=True)
class ThreadGroups:
    """Deals out `items` to thread groups of `lanes` threads."""

    shader: Shader
    lanes: int
    items: int

    @property
    def per_workgroup(self) -> int:
        return self.shader.threads // self.lanes

    @property
    def workgroups(self) -> int:
        return ceil_div(self.items, self.per_workgroup)

    def enter(self, *coordinates: Variable, workgroup: str = "workgroup") -> str:
        """Declares `lane` and the item's coordinates. A group past the end repeats the last item,
        since every thread must reach the barriers."""
        own = "thread" if self.lanes == 1 else f"thread / {self.lanes}u"
        within = "" if self.per_workgroup == 1 else f" * {self.per_workgroup}u + {own}"
        item = f"min(item, {self.items - 1}u)" if self._overshoots else "item"
        lines = [f"let lane = thread % {self.lanes}u;"] if self.lanes > 1 else []
        return "\n".join([*lines, f"let item = {workgroup}{within};", unravel(item, *coordinates)])

    def store(self, code: str, first_lanes: int | None = None) -> str:
        """`code`, for real items only, and if asked only in each thread group's first lanes."""
        guards = {f"item < {self.items}u": self._overshoots}
        if first_lanes is not None:
            guards[f"lane < {first_lanes}u"] = first_lanes < self.lanes
        return when_all(guards, code)

    def reduce(self, combine: Combine, value: str, dtype: str = "f32", apart: int = 1) -> str:
        """An expression that gives every lane its group's total. All threads must evaluate it.
        After `deal`, a total is of the lanes that lie `QUAD` apart."""
        if self.lanes == apart:
            return value
        shader, name = self.shader, f"thread_group_{combine}_{self.lanes}" + _SUFFIX[dtype]
        name += "_dealt" * (apart > 1)
        shader.shared("partials" + _SUFFIX[dtype], dtype, shader.threads)
        if not shader.target.subgroups:
            shader.functions[name] = self._through_memory(name, combine, dtype)
            return f"{name}({value}, thread)"
        shader.uses_subgroups = True
        shader.functions[name] = self._through_subgroups(name, combine, dtype, apart)
        return f"{name}({value}, thread, subgroup)"

    @property
    def can_deal(self) -> bool:
        return self.shader.target.subgroups and self.lanes >= QUAD

    def deal(self, four: str) -> str:
        """An expression that adds up a vector over four adjacent lanes, and leaves each lane one
        element of that. It takes three shuffles, and leaves a quarter as much to reduce."""
        self.shader.uses_subgroups = True
        self.shader.functions["deal"] = _DEAL
        return f"deal({four}, thread)"

    @property
    def _overshoots(self) -> bool:
        return self.items % self.per_workgroup > 0

    @property
    def _distances(self) -> list[int]:
        return [self.lanes >> level for level in range(1, self.lanes.bit_length())]

    def _through_memory(self, name: str, combine: Combine, dtype: str) -> str:
        partials = "partials" + _SUFFIX[dtype]
        levels = "\n".join(
            f"""if (lane < {distance}u) {{
                {partials}[thread] = {COMBINE[combine].format(f"{partials}[thread]", other)};
            }}
            workgroupBarrier();"""
            for distance in self._distances
            for other in [f"{partials}[thread + {distance}u]"]
        )
        return f"""fn {name}(value: {dtype}, thread: u32) -> {dtype} {{
            let lane = thread % {self.lanes}u;
            {partials}[thread] = value;
            workgroupBarrier();
            {levels}
            let total = {partials}[thread - lane];
            workgroupBarrier();
            return total;
        }}"""

    def _through_subgroups(self, name: str, combine: Combine, dtype: str, apart: int) -> str:
        """Right for any subgroup size. The driver knows the size, and drops the other paths."""
        join, lanes, partials = COMBINE[combine].format, self.lanes, "partials" + _SUFFIX[dtype]
        steps = {
            distance: f"total = {join('total', f'subgroupShuffleXor(total, {distance}u)')};"
            for distance in self._distances
            if apart <= distance < LARGEST_SUBGROUP
        }
        if apart == 1:
            within = [f"if (subgroup > {lanes}u) {{", *steps.values(), "} else {"]
            within += [f"total = {_SUBGROUP[combine]}(total);", "}"]
        else:
            within = [f"if (subgroup > {x}u) {{ {step} }}" for x, step in steps.items()]
        shuffles, place = "\n".join(within), f" + thread % {apart}u" * (apart > 1)

        def take(other: str) -> str:
            return f"total = {join('total', f'{partials}[first + {other}]')};"

        gather = f"""for (var other = subgroup; other < {lanes}u; other += subgroup) {{
                {take("other")}
            }}"""
        if others := [take(f"{x}u") for x in range(USUAL_SUBGROUP, lanes, USUAL_SUBGROUP)]:
            usual = f"if (subgroup == {USUAL_SUBGROUP}u) {{"
            gather = "\n".join([usual, *others, "} else {", gather, "}"])
        return f"""fn {name}(value: {dtype}, thread: u32, subgroup: u32) -> {dtype} {{
            var total = value;
            {shuffles}
            if (subgroup < {lanes}u) {{
                {partials}[thread] = total;
                workgroupBarrier();
                let first = thread - thread % {lanes}u{place};
                total = {partials}[first];
                {gather}
                workgroupBarrier();
            }}
            return total;
        }}"""


def unravel(index: str, *coordinates: Variable) -> str:
    """Declares the row-major coordinates of an index."""
    lines, stride = [], 1
    total = math.prod(coordinate.extent for coordinate in coordinates)
    for coordinate in reversed(coordinates):
        value = index if stride == 1 else f"{index} / {stride}u"
        stride *= coordinate.extent
        if stride < total:
            value += f" % {coordinate.extent}u"
        lines.append(f"let {coordinate.name} = {value if coordinate.extent > 1 else '0u'};")
    return "\n".join(reversed(lines))
