"""Adding up what several threads have each summed a share of, through workgroup memory."""

from collections.abc import Callable, Sequence

from rlx_studio.schedule.sizes import VECTOR_BYTES
from rlx_studio_wgpu.wgsl.shader import Shader
from rlx_studio_wgpu.wgsl.text import when

SCRATCH = "scratch"
"""The one array of vectors in workgroup memory. Whoever uses it leaves it free after a barrier."""


def fold(
    shader: Shader,
    count: int,
    stride: int,
    entries: Sequence[Sequence[str]],
    finish: Callable[[str, list[str]], str],
) -> str:
    """`count` threads, `stride` apart, hold shares of the same entries, each a few vectors. They
    deal the entries out, and one runs `finish` on each: on its place and its vectors' totals."""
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

    lines = [f"let sharer = thread / {stride}u % {count}u;"]
    for first in range(0, len(entries), at_once):
        batch = entries[first : first + at_once]
        vectors = enumerate(vector for entry in batch for vector in entry)
        lines += ["workgroupBarrier();"] * (first > 0)
        lines += [f"{SCRATCH}[thread + {i * threads}u] = {vector};" for i, vector in vectors]
        lines.append("workgroupBarrier();")
        for turn in range(0, len(batch), count):
            own = [
                f"let at = (sharer + {turn}u) * {size * threads}u + thread - sharer * {stride}u;",
                *map(total, range(size)),
                finish(f"(sharer + {first + turn}u)", [f"total{i}" for i in range(size)]),
            ]
            left = len(batch) - turn
            lines.append(when(f"sharer < {left}u", left < count, "\n".join(["{", *own, "}"])))
    return "\n".join(lines)
