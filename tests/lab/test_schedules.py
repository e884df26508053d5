"""Every schedule that the tuner may be offered gives NumPy's answer, on shapes that fit no tile."""

import random

import numpy as np
import pytest

from rlx_studio import CompileProfile, StudioError
from rlx_studio.ir.backend import find_backend, reference
from rlx_studio.ir.composites import Attention
from rlx_studio.ir.primitives import DeltaScan, TopK
from rlx_studio.schedule.fields import VALUES
from support.graphs import Sketch, assert_close, few_of, target

WGPU = find_backend("wgpu")


def matmul(rows):
    def draw(sketch):
        (x, a), (w, b) = sketch.random(rows, 75), sketch.weight(37, 75)
        return x.matmul(w), a @ b.T

    return draw


def row(sketch):
    x, a = sketch.random(5, 75)
    return x.reduce("sum"), a.sum(-1, keepdims=True)


def pointwise(sketch):
    x, a = sketch.random(7, 151)
    return x.map("tanh"), np.tanh(a)


def top_k(sketch):
    x, a = sketch.random(3, 19)
    return x.apply(TopK(3)), np.argsort(-a)[:, :3]


def attention(sketch):
    (q, _), (k, _), (v, _) = (sketch.random(1, rows, 2, 10) for rows in (3, 41, 41))
    return q.apply(Attention(0.3), k, v), None


def scan(sketch):
    shapes = [(1, 3, 2, 10)] * 2 + [(1, 3, 2, 5), (1, 3, 2), (1, 3, 2), (1, 10, 2, 5)]
    q, *rest = (sketch.random(*shape)[0] for shape in shapes)
    return q.apply(DeltaScan(), *rest), None


DRAWINGS = {"gemv": matmul(3), "gemm": matmul(21), "row": row, "map": pointwise}
DRAWINGS |= {"top_k": top_k, "attention": attention, "scan": scan}


def compiled(template, on, key=None, **schedule):
    sketch = Sketch()
    value, expected = DRAWINGS[template](sketch)
    profile = CompileProfile().with_schedule(key, schedule) if key else None
    compilation = sketch.compile(value, using=profile, on=target(on))
    if expected is None:
        expected = reference().evaluate(compilation.hir, sketch.arrays, 0)["y0"]
    return sketch, compilation, expected


def offered(template, on, key=None, **schedule):
    program = compiled(template, on, key, **schedule)[1].program
    found = (WGPU.schedules(launch, program.target).items() for launch in program.launches)
    return next(x for each in found for x in each if x[0].startswith(template))


@pytest.mark.parametrize("on", few_of(["software", "subgroups"], "software"))
@pytest.mark.parametrize("template", DRAWINGS)
def test_each_candidate_is_other_code_with_the_same_answer(template, on):
    key, schedules = offered(template, on)
    if (template, on) == ("gemm", "subgroups"):  # Lavapipe takes seconds over each deep tile.
        key, schedules = offered(template, on, key, rows=2, columns=1, depth=2)
    sources = set()
    for schedule in schedules:
        sketch, compilation, expected = compiled(template, on, key, **dict(schedule))
        sources.add(WGPU.render(compilation.program))
        assert_close(sketch.run(compilation)[0], expected)
    assert len(sources) == len(schedules) > 2


@pytest.mark.parametrize("seed", few_of(range(40), 0))
@pytest.mark.parametrize("template", few_of(DRAWINGS, *DRAWINGS.keys() - {"attention"}))
def test_any_schedule_is_right_or_refused(template, seed):
    chance, ran = random.Random(f"{template}{seed}"), 0
    key, (own, *_) = offered(template, "subgroups")
    while ran < 3:
        schedule = {name: chance.choice(VALUES[name]) for name, _ in own}
        if template == "gemm":  # Lavapipe takes minutes over the largest.
            schedule |= {"rows": chance.choice((1, 2)), "unroll": chance.choice((0, 1, 2))}
        on = chance.choice(("plain", "subgroups"))
        sketch, compilation, expected = compiled(template, on, key, **schedule)
        try:
            WGPU.render(compilation.program)
        except StudioError as error:
            assert key in str(error)
        else:
            assert_close(sketch.run(compilation)[0], expected)
            ran += 1


@pytest.mark.parametrize(
    ("template", "schedule"),
    [
        ("gemm", {"threads": 16, "depth": 32, "rows": 1, "columns": 1}),
        ("gemm", {"rows": 2}),
        ("gemm", {"threads": 256, "columns": 1}),
        ("gemm", {"depth": 16}),
        ("gemv", {"threads": 8}),
        ("attention", {"threads": 8}),
        ("row", {"lanes": 256}),
    ],
)
def test_what_a_schedule_leaves_out_gives_way_to_what_it_sets(template, schedule):
    key, _ = offered(template, "plain")
    sketch, compilation, expected = compiled(template, "plain", key, **schedule)
    assert_close(sketch.run(compilation)[0], expected)
    _, (in_force, *_) = offered(template, "plain", key, **schedule)
    assert schedule.items() <= dict(in_force).items()


@pytest.mark.parametrize(
    ("template", "schedule", "message"),
    [
        ("gemv", {"lanes": 24}, "lanes must be one of 1, 2, 4"),
        ("row", {"lanes": 64, "threads": 32}, "more than its 32 threads"),
        ("gemm", {"threads": 8}, "at least 16"),
        ("gemm", {"rows": 8, "columns": 8, "depth": 16}, "bytes of workgroup memory"),
        ("gemv", {"lane": 8}, "did you mean 'lanes'"),
    ],
)
def test_a_schedule_that_cannot_be_right_is_refused(template, schedule, message):
    key, _ = offered(template, "plain")
    with pytest.raises(StudioError, match=message):
        WGPU.render(compiled(template, "plain", key, **schedule)[1].program)
