"""Rendering a kernel as a WGSL shader: an emitter for each branch, under one entry point."""

from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

from rlx_studio.errors import StudioError
from rlx_studio.ir.backend import Source
from rlx_studio.ir.kernel import Kernel
from rlx_studio.ir.program import Program
from rlx_studio.ir.target import Schedule, Target
from rlx_studio.schedule.choice import branch_schedules, stage_schedules
from rlx_studio.schedule.fields import key_of, neighbours, values_of
from rlx_studio.schedule.sizes import ceil_div
from rlx_studio_wgpu.emitters import emit
from rlx_studio_wgpu.wgsl import matrices
from rlx_studio_wgpu.wgsl.bindings import Bindings
from rlx_studio_wgpu.wgsl.shader import Shader
from rlx_studio_wgpu.wgsl.text import indent


def render(program: Program) -> tuple[Source, ...]:
    kernels = [launch.kernel for launch in program.launches]
    sources = {kernel: render_kernel(kernel, program.target) for kernel in dict.fromkeys(kernels)}
    return tuple(sources[kernel] for kernel in kernels)


@lru_cache(1024)
def render_kernel(kernel: Kernel, target: Target) -> Source:
    source = _print(kernel, target)
    if target.schedules:
        _check_workgroup_memory(kernel, target, source)
    return source


def candidates(kernel: Kernel, target: Target) -> dict[str, list[Schedule]]:
    """For each key: the schedule in force, then each neighbour that fits and changes the code."""
    found = {}
    for key, template in {key_of(x): x for x in stage_schedules(kernel, target)}.items():
        by_source = {render_kernel(kernel, target): values_of(template)}
        for schedule in neighbours(template, target):
            changed = tuple((dict(target.schedules) | {key: schedule}).items())
            with suppress(StudioError):
                source = render_kernel(kernel, replace(target, schedules=changed))
                by_source.setdefault(source, schedule)
        found[key] = list(by_source.values())
    return found


def _check_workgroup_memory(kernel: Kernel, target: Target, source: Source) -> None:
    """Branches share their arrays and their threads, so only the whole shader shows the total."""
    needed = source.workgroup_bytes
    keys = {key_of(x) for x in stage_schedules(kernel, target)} & dict(target.schedules).keys()
    if keys and needed > target.workgroup_bytes:
        raise StudioError(
            f"[studio.schedules.{min(keys)}]: needs {needed} bytes of workgroup memory,"
            f" but this adapter has {target.workgroup_bytes}"
        )


def _print(kernel: Kernel, target: Target) -> Source:
    templates = branch_schedules(kernel, target)
    threads = min(max(template.threads for template in templates), target.workgroup_threads)
    bindings = Bindings(kernel, target.binding_bytes)
    shader = Shader(target, threads, bindings)
    total, branches = 0, []
    for number, template in enumerate(templates):
        shader.suffix = f"_{number}" if len(templates) > 1 else ""
        workgroups, body = emit(template, shader)
        branches.append((total, total + workgroups, body))
        total += workgroups

    rows = ceil_div(total, target.workgroups_per_dimension)
    columns = ceil_div(total, rows)
    flat = "id.x" if rows == 1 else f"id.y * {columns}u + id.x"
    if len(branches) == 1 and rows * columns == total:
        main = f"let workgroup = {flat};\n{branches[0][2]}"
    else:
        main = f"let flat_id = {flat};\n" + " else ".join(
            f"if (flat_id < {end}u) {{\nlet workgroup = flat_id - {start}u;\n{body}\n}}"
            for start, end, body in branches
        )
    builtins = ["@builtin(workgroup_id) id: vec3u", "@builtin(local_invocation_index) thread: u32"]
    if shader.uses_subgroups:
        builtins.append("@builtin(subgroup_size) subgroup: u32")
    if shader.uses_matrices:
        builtins.append(matrices.BUILTIN)
    entry = f"@compute @workgroup_size({threads})\nfn main({', '.join(builtins)}) {{\n{main}\n}}"
    names = "+".join(dict.fromkeys(template.name for template in templates))
    text = indent("\n\n".join([*shader.declarations(), entry]))
    return Source(text, (columns, rows, 1), names, shader.workgroup_bytes, bindings.uses_position)
