"""A picture in Graphviz's language, with the colours and shapes that its SVG has.

Scopes are clusters, and each edge is labelled with its tensor's shape.
"""

import html
import textwrap
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Literal

import graphviz
from rich.color import blend_rgb, parse_rgb_hex

from rlx_studio.ir.graph import join_scope
from rlx_studio.ir.regions import STACKS, layer_of, top_scope
from rlx_studio.sanitise import plain
from rlx_studio.views.graph.annotation import Annotation
from rlx_studio.views.graph.boxes import Box, BoxKind, Picture
from rlx_studio.views.tables.decisions import class_title
from rlx_studio.views.tables.kernels import EDITED
from rlx_studio.views.text import distinct, wrapped_name

Direction = Literal["tb", "lr"]
"""Top to bottom, or left to right."""

_MANY_BOXES = 300
"""With more, Graphviz stops straightening edges early, which about halves its time."""

_FONT = "DejaVu Sans Mono,Menlo,Consolas,monospace"
_INK, _MUTED, _LINE, _CLASS_INK = "#1f2933", "#52606d", "#9aa5b1", "#0b6b45"
_ALERT, _COLD, _HOT = "#b3261e", "ffffff", "ff9d5c"
_LOOKS = {
    "input or output": ("#fff6dd", "#c99a2e"),
    "op": ("#e6f0ff", "#5b87c9"),
    "view": ("#ffffff", _LINE),
    "plain launch": ("#e6f0ff", "#5b87c9"),
    "shaped by a class": ("#e2f7ec", "#2f9e6e"),
}
"""Each entry of the legend, with its fill and its outline."""
_LOOK_OF_KIND = {
    BoxKind.INPUT: "input or output",
    BoxKind.OUTPUT: "input or output",
    BoxKind.VIEW: "view",
    BoxKind.LAUNCH: "plain launch",
}
_WRAP, _NAME_WRAP, _CAPTION_WRAP = 46, 34, 80


def picture_dot(
    picture: Picture,
    title: str,
    annotations: Mapping[int, Annotation] | None = None,
    caption: Sequence[str] = (),
    direction: Direction = "tb",
) -> str:
    notes = {box.id: Annotation() for box in picture.boxes} | dict(annotations or {})
    dot = graphviz.Digraph("model")
    dot.attr(fontname=_FONT, pad="0.3", nodesep="0.35", ranksep="0.25", newrank="true")
    dot.attr(rankdir=direction.upper())
    if len(picture.boxes) > _MANY_BOXES:
        dot.attr(nslimit="2")
    dot.attr(label=_heading(picture, title, notes, caption), labelloc="t", tooltip=" ")
    dot.attr("node", fontname=_FONT, shape="box", style="rounded,filled", margin="0.16,0.06")
    dot.attr("edge", fontname=_FONT, color=_LINE, arrowsize="0.6")
    _add_scope(dot, picture, picture.boxes, notes, depth=0)
    _add_edges(dot, picture.boxes)
    return str(dot.source)


def _add_edges(dot: graphviz.Digraph, boxes: Sequence[Box]) -> None:
    """Heavy edges keep a layer together, and hidden ones keep what feeds layers next to them."""
    by_id, feeding = {box.id: box for box in boxes}, list[Box]()
    for box in boxes:
        for source in (by_id[x] for x in dict.fromkeys(edge.source for edge in box.inputs)):
            types = distinct(edge.type for edge in box.inputs if edge.source == source.id)
            label = "<BR/>".join(_span(f" {type} ", 8.75, _MUTED) for type in types)
            tooltip = _tooltip(" → ".join(join_scope(x.scope, x.name) for x in (source, box)))
            weight = "2" if top_scope(source.scope) == top_scope(box.scope) else "1"
            dot.edge(f"n{source.id}", f"n{box.id}", f"<{label}>", tooltip=tooltip, weight=weight)
        if box.feeds_layers:
            feeding.append(box)
        while feeding and box.shared:
            dot.edge(f"n{feeding.pop().id}", f"n{box.id}", style="invis", weight="4")


def _heading(
    picture: Picture, title: str, notes: Mapping[int, Annotation], caption: Sequence[str]
) -> str:
    """The title, a legend of the looks that are in use, and the caption."""
    used = {_look(box) for box in picture.boxes}
    heat = any(note.share is not None for note in notes.values())
    swatches = "".join(
        f'<TD BORDER="1" COLOR="{outline}" BGCOLOR="{f"#{_COLD}" if heat else fill}">'
        f"{_span(f' {name} ', 10, _MUTED)}</TD>"
        for name, (fill, outline) in _LOOKS.items()
        if name in used
    )
    lines = (part for sentence in caption for part in textwrap.wrap(sentence, _CAPTION_WRAP))
    legend = f'<TABLE BORDER="0" CELLSPACING="6" CELLPADDING="3"><TR>{swatches}</TR></TABLE>'
    return _stack([_span(title, 15, _INK), legend, *(_span(x, 10, _MUTED) for x in lines), " "])


def _add_scope(
    dot: graphviz.Digraph,
    picture: Picture,
    boxes: Sequence[Box],
    notes: Mapping[int, Annotation],
    depth: int,
) -> None:
    inner: dict[str, list[Box]] = defaultdict(list)
    for box in boxes:
        if path := box.scope.split("/")[depth:] if box.scope else []:
            inner[path[0]].append(box)
        else:
            _add_box(dot, box, notes)
    for name, members in inner.items():
        if depth > 1 and len(members) == 1:
            _add_box(dot, members[0], notes)
            continue
        scope = "/".join(members[0].scope.split("/")[: depth + 1])
        layer = layer_of(scope) if scope == top_scope(scope) else None
        with dot.subgraph(name=f"cluster_{depth}_{members[0].id}") as cluster:
            if scope in STACKS:
                label, style, fill = f"<B>{_span(name, 20, _INK)}</B>", "rounded", "none"
            elif layer is None:
                label, style, fill = _span(name, 10, _MUTED), "rounded,dashed", "none"
            else:
                label = f"<B>{_span(picture.runs[layer].label, 12.5, _INK)}</B>"
                style, fill = "rounded,filled", "#f6f8fa"
            cluster.attr(label=f"<{label}>", labeljust="l", margin="12", tooltip=_tooltip(name))
            cluster.attr(style=style, color=_LINE, fillcolor=fill)
            _add_scope(cluster, picture, members, notes, depth + 1)


def _add_box(dot: graphviz.Digraph, box: Box, notes: Mapping[int, Annotation]) -> None:
    note = notes[box.id]
    fill, outline = _LOOKS[_look(box)]
    rows = [f"<B>{_span(part, 12.5, _INK)}</B>" for part in wrapped_name(box.name, _NAME_WRAP)]
    facts = [box.work.replace(" ×", "\N{NO-BREAK SPACE}×")]
    if box.kind is not BoxKind.LAUNCH:
        facts += [", ".join(box.holds)]
    facts += [box.result if box.feeds_layers else "", "  ".join(box.remarks)]
    rows += [_span(part, 10, _MUTED) for fact in facts for part in textwrap.wrap(fact, _WRAP)]
    classes = textwrap.wrap(", ".join(map(class_title, box.classes)), _WRAP)
    rows += [f"<B>{_span(part, 10, _CLASS_INK)}</B>" for part in classes]
    rows += [_span(f"{EDITED} edited", 10, _ALERT)] if note.edited else []
    alerts = ["new"] * note.new + [f"✗ {class_title(x.class_id)} declined" for x in note.declined]
    rows += [_span(alert, 10, _ALERT) for alert in alerts]
    reasons = (f"✗ {plain(decision.reason)}" for decision in note.declined)
    if note.share is not None:
        rows.append(f"<B>{_span(f'{note.share:.1%}', 12.5, _INK)}</B>")
        heat = note.share / (max(x.share or 0 for x in notes.values()) or 1)
        fill = blend_rgb(parse_rgb_hex(_COLD), parse_rgb_hex(_HOT), heat).hex
    about = join_scope(box.scope, box.name), f"{box.members or box.op} {box.attributes}"
    dot.node(
        f"n{box.id}",
        _stack(rows),
        fillcolor=fill,
        color=_ALERT if note.new else outline,
        penwidth="2.5" if note.new else "1",
        tooltip=_tooltip(*about, *box.holds, f"→ {box.result}", *reasons),
    )


def _look(box: Box) -> str:
    return "shaped by a class" if box.classes else _LOOK_OF_KIND.get(box.kind, "op")


def _stack(rows: Sequence[str]) -> str:
    cells = "".join(f"<TR><TD>{row}</TD></TR>" for row in rows)
    return f'<<TABLE BORDER="0" CELLSPACING="0" CELLPADDING="1">{cells}</TABLE>>'


def _span(text: str, points: float, colour: str) -> str:
    """Graphviz expands `\\N` and its like even inside an HTML label, so backslashes are doubled."""
    escaped = html.escape(text).replace("\\", "\\\\") or " "
    return f'<FONT POINT-SIZE="{points}" COLOR="{colour}">{escaped}</FONT>'


def _tooltip(*lines: str) -> str:
    """Entities, since Graphviz would act on quotes, angle brackets and backslashes."""
    return "&#10;".join(html.escape(line).replace("\\", "&#92;") for line in lines)
