"""The drawing is read back as a person would: by following its lines."""

import random

import pytest

from rlx_studio.ir.builder import Builder
from rlx_studio.ir.types import Type
from rlx_studio.views.graph.picture import STAGES, graph_picture, stage_picture
from rlx_studio.views.graph.terminal import draw

DOWN, LEFT, RIGHT = (0, 1), (-1, 0), (1, 0)
EXITS = {
    "│": [DOWN],
    "─": [LEFT, RIGHT],
    "╭": [DOWN],
    "╮": [DOWN],
    "╰": [RIGHT],
    "╯": [LEFT],
    "├": [DOWN, RIGHT],
    "┤": [DOWN, LEFT],
    "┬": [DOWN, LEFT, RIGHT],
    "┴": [LEFT, RIGHT],
    "┼": [DOWN, LEFT, RIGHT],
}


def edges_as_drawn(drawing):
    rows = str(drawing).splitlines()
    owner = {
        (x, y): box
        for box, rect in drawing.rects.items()
        for x in range(rect.x, rect.x + rect.width)
        for y in range(rect.y, rect.y + rect.height)
    }
    assert len(owner) == sum(r.width * r.height for r in drawing.rects.values()), "boxes overlap"

    def follow(x, y, step):
        x, y = x + step[0], y + step[1]
        if (x, y) in owner:
            assert rows[y][x] == "▼"
            return {owner[x, y]}
        crossing = rows[y][x] == "│" and step != DOWN
        onward = [step] if crossing else [s for s in EXITS[rows[y][x]] if s != (-step[0], 0)]
        return {box for step in onward for box in follow(x, y, step)}

    ports = [(x, y) for x, y in owner if rows[y][x] == "┬"]
    return {(owner[port], box) for port in ports for box in follow(*port, DOWN)}


def edges_of(picture):
    return {(edge.source, box.id) for box in picture.boxes for edge in box.inputs}


@pytest.mark.parametrize("stage", STAGES)
def test_a_llama_is_drawn_with_exactly_its_edges(smollm, stage):
    picture = stage_picture(smollm, stage)
    drawing = draw(picture)
    assert edges_as_drawn(drawing) == edges_of(picture)
    assert "layer0 … layer29  ×30" in str(drawing)


@pytest.mark.parametrize("seed", range(12))
def test_a_tangled_graph_is_drawn_with_exactly_its_edges(seed):
    rng, builder = random.Random(seed), Builder()
    values = [builder.input(f"x{index}", Type((2,))) for index in range(3)]
    for index in range(30):
        with builder.scope(f"layer{index // 10}" if index % 10 else ""):
            a, b = rng.choice(values[-6:]), rng.choice(values)
            values.append(a.map("add", b, name="n" * rng.randint(1, 12)))
    picture = graph_picture(builder.finish({"y": values[-1]}))
    assert edges_as_drawn(draw(picture)) == edges_of(picture)
