"""A sum across threads, through workgroup memory, of several vectors at once."""

from collections.abc import Callable, Sequence

from rlx_studio.schedule.sizes import VECTOR_BYTES
from rlx_studio_wgpu.wgsl.shader import Shader
from rlx_studio_wgpu.wgsl.text import when

SCRATCH = "scratch"
"""The one array of vectors in workgroup memory. Whoever uses it leaves it free after a barrier."""


def shared_sum(
    shader: Shader,
    count: int,
    stride: int,
    entries: Sequence[Sequence[str]],
    finish: Callable[[str, list[str]], str],
) -> str:
    """`count` threads, `stride` apart, hold shares of the same entries, each a few vectors. They
    divide the entries, and one runs `finish` on each: on its place and its vectors' totals."""
    threads, size = shader.threads, len(entries[0])
    if count == 1:
        return "\n".join(
            f"{{\n{finish(f'{place}u', list(entry))}\n}}" for place, entry in enumerate(entries)
        )
    room = max(shader.size_of(SCRATCH), shader.target.workgroup_bytes // 4 // VECTOR_BYTES)
    at_once = min(len(entries), max(1, room // (size * threads)))
    shader.shared(SCRATCH, "vec4f", at_once * size * threads)

    def total(vector: int) -> str:
        starts = (vector * threads + share * stride for share in range(count))
        return f"let total{vector} = {' + '.join(f'{SCRATCH}[at + {x}u]' for x in starts)};"

    lines = [f"let member = thread / {stride}u % {count}u;"]
    for first in range(0, len(entries), at_once):
        batch = entries[first : first + at_once]
        vectors = enumerate(vector for entry in batch for vector in entry)
        if first > 0:
            lines.append("workgroupBarrier();")
        lines += [f"{SCRATCH}[thread + {i * threads}u] = {vector};" for i, vector in vectors]
        lines.append("workgroupBarrier();")
        for turn in range(0, len(batch), count):
            own = [
                f"let at = (member + {turn}u) * {size * threads}u + thread - member * {stride}u;",
                *map(total, range(size)),
                finish(f"(member + {first + turn}u)", [f"total{i}" for i in range(size)]),
            ]
            left = len(batch) - turn
            lines.append(when(f"member < {left}u", left < count, "\n".join(["{", *own, "}"])))
    return "\n".join(lines)
