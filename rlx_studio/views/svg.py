"""A picture as SVG: scopes are clusters, edges carry shapes, and a launch names its classes."""

import html
import textwrap
from collections import defaultdict
from collections.abc import Sequence

import graphviz

from rlx_studio.compiler.compilation import Compilation
from rlx_studio.views.boxes import Box, Kind, Picture
from rlx_studio.views.decisions import class_title
from rlx_studio.views.layers import layer_of
from rlx_studio.views.layout import lay_out
from rlx_studio.views.picture import stage_picture
from rlx_studio.views.text import counted, distinct, plain

_FONT = "DejaVu Sans Mono,Menlo,Consolas,monospace"
_INK, _MUTED, _LINE, _CLASS_INK = "#1f2933", "#616e7c", "#9aa5b1", "#0b6b45"
_FILL_AND_OUTLINE = {
    Kind.INPUT: ("#fff6dd", "#c99a2e"),
    Kind.OUTPUT: ("#fff6dd", "#c99a2e"),
    Kind.OP: ("#e6f0ff", "#5b87c9"),
    Kind.VIEW: ("#ffffff", _LINE),
    Kind.LAUNCH: ("#e6f0ff", "#5b87c9"),
}
_FUSED_FILL_AND_OUTLINE = ("#e2f7ec", "#2f9e6e")
_WRAP = 46


def graph_svg(compilation: Compilation, stage: str) -> str:
    """`stage` is `hir`, `mir` or `fusion`."""
    picture = stage_picture(compilation, stage)
    contents = {
        "hir": f"HIR, {counted(len(compilation.hir.nodes), 'node')}",
        "mir": f"MIR, {counted(len(compilation.mir.nodes), 'node')}",
        "fusion": f"fused, {counted(len(compilation.program.launches), 'launch', 'launches')}",
    }
    return picture_svg(picture, f"{plain(compilation.hir.name)} · {contents[stage]}")


def picture_svg(picture: Picture, title: str) -> str:
    return lay_out(picture_dot(picture, title), "svg")


def picture_dot(picture: Picture, title: str) -> str:
    dot = graphviz.Digraph("model")
    dot.attr(fontname=_FONT, pad="0.3", nodesep="0.35", ranksep="0.25", newrank="true")
    dot.attr(label=f"<{_span(title, 15, _INK)}<BR/> >", labelloc="t")
    dot.attr("node", fontname=_FONT, shape="box", style="rounded,filled", margin="0.16,0.06")
    dot.attr("edge", fontname=_FONT, color=_LINE, arrowsize="0.6")
    _add_scope(dot, picture, picture.boxes, depth=0)
    for box in picture.boxes:
        for source in dict.fromkeys(edge.source for edge in box.inputs):
            types = distinct(edge.type for edge in box.inputs if edge.source == source)
            label = "<BR/>".join(_span(f" {type} ", 8.75, _MUTED) for type in types)
            dot.edge(f"n{source}", f"n{box.id}", label=f"<{label}>")
    return str(dot.source)


def _add_scope(dot: graphviz.Digraph, picture: Picture, boxes: Sequence[Box], depth: int) -> None:
    inner: dict[str, list[Box]] = defaultdict(list)
    for box in boxes:
        if path := box.scope.split("/")[depth:] if box.scope else []:
            inner[path[0]].append(box)
        else:
            _add_box(dot, box)
    for name, members in inner.items():
        layer = layer_of(name) if depth == 0 else None
        with dot.subgraph(name=f"cluster_{depth}_{members[0].id}") as cluster:
            if layer is None:
                label, style, fill = _span(name, 10, _MUTED), "rounded,dashed", "none"
            else:
                label = f"<B>{_span(picture.runs[layer].label, 12.5, _INK)}</B>"
                style, fill = "rounded,filled", "#f6f8fa"
            cluster.attr(label=f"<{label}>", labeljust="l", margin="12")
            cluster.attr(style=style, color=_LINE, fillcolor=fill)
            _add_scope(cluster, picture, members, depth + 1)


def _add_box(dot: graphviz.Digraph, box: Box) -> None:
    fill, outline = _FUSED_FILL_AND_OUTLINE if box.classes else _FILL_AND_OUTLINE[box.kind]
    rows = [f"<B>{_span(box.name, 12.5, _INK)}</B>"]
    facts = [box.work]
    if box.kind is not Kind.LAUNCH:
        facts += [", ".join(box.holds)]
    facts += [box.result if box.feeds_layers else "", "  ".join(box.remarks)]
    rows += [_span(part, 10, _MUTED) for fact in facts for part in textwrap.wrap(fact, _WRAP)]
    classes = textwrap.wrap(", ".join(map(class_title, box.classes)), _WRAP)
    rows += [f"<B>{_span(part, 10, _CLASS_INK)}</B>" for part in classes]
    cells = "".join(f"<TR><TD>{row}</TD></TR>" for row in rows)
    label = f'<<TABLE BORDER="0" CELLSPACING="0" CELLPADDING="1">{cells}</TABLE>>'
    dot.node(f"n{box.id}", label, fillcolor=fill, color=outline)


def _span(text: str, points: float, colour: str) -> str:
    """Graphviz expands `\\N` and its like even inside an HTML label, so backslashes are doubled."""
    escaped = html.escape(text).replace("\\", "\\\\") or " "
    return f'<FONT POINT-SIZE="{points}" COLOR="{colour}">{escaped}</FONT>'
