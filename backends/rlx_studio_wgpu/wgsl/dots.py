"""Dot products of a run of a matmul's activation with the same run of its weights.

A block format's scale and minimum are applied once to a block's sum, not to each value. Where the
activation is in int8 and the weights are in blocks, the sums are of integers.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rlx_studio.ir.kernel import MatMulStage
from rlx_studio_wgpu.wgsl.body import Body
from rlx_studio_wgpu.wgsl.formats import Decoded
from rlx_studio_wgpu.wgsl.shader import Shader

MULTIPLY_ADD = """fn multiply_add(a: vec4f, b: vec4f, sum: f32) -> f32 {
    return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
}"""


class Dots(NamedTuple):
    """The names of two functions, whose `k` counts runs."""

    left: str
    """Of `batch, m, k`: a run of the activation."""
    products: str
    """Of `batch, n, k` and such a run for each row: the sums, by row and then by weight."""


def define_dots(shader: Shader, stage: MatMulStage, run: int, rows: int) -> Dots:
    left, right = shader.run_body(stage.k, run), shader.run_body(stage.k, run)
    weights = [right.factors(x) for x in stage.rights]
    in_blocks = all(vector.codes for weight in weights for vector in weight)
    words = None
    if shader.target.integer_dots and in_blocks and not stage.squares:
        words = left.int8_run(stage.left)
    if words:
        element, items, terms = "u32", words, _integer_terms
    else:
        shader.functions["multiply_add"] = MULTIPLY_ADD
        element, items, terms = "vec4f", left.run(stage.left), _float_terms
    names = [f"left{i}" for i in range(rows)]
    sums = [" + ".join(terms(right, x, weight)) for x in names for weight in weights]
    parameters = [f"{x}: array<{element}, {len(items)}>" for x in names]
    return Dots(
        shader.array("left_prologue", [stage.batch, stage.m, stage.k], left, element, items),
        shader.array("dots", [stage.batch, stage.n, stage.k], right, "f32", sums, parameters),
    )


def _blocks(weight: Sequence[Decoded]) -> Iterator[dict[int, Decoded]]:
    """The vectors that share a scale and a minimum, by their places in the run."""
    blocks = defaultdict[tuple[str, str], dict[int, Decoded]](dict)
    for place, vector in enumerate(weight):
        blocks[vector.scale, vector.minimum][place] = vector
    yield from blocks.values()


def _float_terms(body: Body, x: str, weight: Sequence[Decoded]) -> Iterator[str]:
    for block in _blocks(weight):
        (first, (levels, scale, minimum, _)), *others = block.items()
        total = body.let(f"dot({x}[{first}], {body.let(levels)})")
        for place, vector in others:
            total = body.let(f"multiply_add({x}[{place}], {body.let(vector.levels)}, {total})")
        plain = " + ".join(f"{x}[{place}]" for place in block)
        taken = f" - {body.let(f'dot({plain}, vec4f(1))')} * {minimum}" if minimum else ""
        yield f"{total} * {scale}{taken}" if scale else total


def _integer_terms(body: Body, x: str, weight: Sequence[Decoded]) -> Iterator[str]:
    def total(words: dict[int, str]) -> str:
        dots = (f"dot4I8Packed({x}[{place}], {word})" for place, word in words.items())
        return body.let(f"f32({' + '.join(dots)})")

    for block in _blocks(weight):
        codes = {place: vector.codes for place, vector in block.items() if vector.codes}
        first = min(block)
        term = f"{total({at: body.let(y.word) for at, y in codes.items()})} * {codes[first].scale}"
        if minimum := block[first].minimum:
            term += f" - {total(dict.fromkeys(block, '0x01010101u'))} * {minimum}"
        yield f"({term}) * bitcast<f32>({x}[{len(weight)}])"
