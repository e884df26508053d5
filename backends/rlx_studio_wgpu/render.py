"""From a kernel to a whole shader: a template for each branch, under one entry point."""

from functools import lru_cache

from rlx_studio.ir.backend import Source
from rlx_studio.ir.kernel import Kernel
from rlx_studio.ir.program import Program
from rlx_studio.ir.target import Target
from rlx_studio_wgpu.templates import template_for
from rlx_studio_wgpu.wgsl.bindings import Bindings
from rlx_studio_wgpu.wgsl.shader import Shader
from rlx_studio_wgpu.wgsl.text import ceil_div, indent


def render(program: Program) -> tuple[Source, ...]:
    return tuple(render_kernel(launch.kernel, program.target) for launch in program.launches)


@lru_cache(1024)
def render_kernel(kernel: Kernel, target: Target) -> Source:
    bindings = Bindings(kernel.bindings, kernel.handovers)
    source = _print(kernel, target, bindings)
    # Only a first printing shows which buffers are ever accessed one element at a time.
    return _print(kernel, target, bindings) if bindings.scalar else source


def _print(kernel: Kernel, target: Target, bindings: Bindings) -> Source:
    templates = [template_for(stage, target) for stage in kernel.branches]
    threads = min(max(template.threads for template in templates), target.workgroup_threads)
    shader = Shader(target, threads, bindings)
    total, branches = 0, []
    for number, template in enumerate(templates):
        shader.suffix = f"_{number}" if len(templates) > 1 else ""
        workgroups, body = template.write(shader)
        branches.append((total, total + workgroups, body))
        total += workgroups

    rows = ceil_div(total, target.workgroups_per_dimension)
    columns = ceil_div(total, rows)
    flat = "id.x" if rows == 1 else f"id.y * {columns}u + id.x"
    if len(branches) == 1 and rows * columns == total:
        main = f"let group = {flat};\n{branches[0][2]}"
    else:
        main = f"let workgroup = {flat};\n" + " else ".join(
            f"if (workgroup < {end}u) {{\nlet group = workgroup - {start}u;\n{body}\n}}"
            for start, end, body in branches
        )
    builtins = ["@builtin(workgroup_id) id: vec3u", "@builtin(local_invocation_index) thread: u32"]
    builtins += ["@builtin(subgroup_size) subgroup: u32"] * shader.uses_subgroups
    entry = f"@compute @workgroup_size({threads})\nfn main({', '.join(builtins)}) {{\n{main}\n}}"
    names = "+".join(dict.fromkeys(template.name for template in templates))
    return Source(indent("\n\n".join([*shader.declarations(), entry])), (columns, rows, 1), names)
