"""One box for the ops of a module, and one for a chain of views, as exports have many of both."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from rlx_studio.ir.regions import layer_of
from rlx_studio.views.graph.boxes import Box, BoxKind, Picture
from rlx_studio.views.text import distinct, tallied

_MIN_LAUNCHES, _MIN_IN_A_LAYER = 8, 32
"""Fewer launches of a module than this are worth seeing one by one."""


def gathered(picture: Picture) -> Picture:
    """A box joins the first group that reads it, so every edge still runs forwards.

    Only a module's ops may have readers in later groups too, as a quantiser's scale has.
    """
    places = {box.id: place for place, box in enumerate(picture.boxes)}
    groups: dict[int, list[Box]] = defaultdict(list)
    read_by: dict[int, set[int]] = defaultdict(set)
    for box in reversed(picture.boxes):
        last, *others = sorted(read_by[box.id], key=places.__getitem__) or [box.id]
        may_share = _module(box) and box.kind is not BoxKind.LAUNCH
        joins = last != box.id and (may_share or not others) and _belongs(box, groups[last][0])
        group = last if joins else box.id
        groups[group].append(box)
        for edge in box.inputs:
            read_by[edge.source].add(group)
    drawn = {box.id: box for group in groups.values() for box in _drawn(group[::-1])}
    homes = {box.id: last for last, group in groups.items() for box in group if box.id not in drawn}
    kept = (_reading(drawn[x.id], homes) for x in picture.boxes if x.id in drawn)
    return picture._replace(boxes=tuple(kept))


def _reading(box: Box, homes: Mapping[int, int]) -> Box:
    """An edge from inside a group starts at its box, unless the group's result is read too."""
    sources = {edge.source for edge in box.inputs}
    edges = (x for x in box.inputs if homes.get(x.source) not in sources)
    return box._replace(
        inputs=tuple(x._replace(source=homes.get(x.source, x.source)) for x in edges)
    )


def _module(box: Box) -> str:
    """Empty if it is named by its op."""
    return "" if box.name == box.op else box.name.partition(":")[0]


def _belongs(box: Box, last: Box) -> bool:
    if box.feeds_layers or (box.scope, box.only_in) != (last.scope, last.only_in):
        return False
    if {box.kind, last.kind} & {BoxKind.INPUT, BoxKind.OUTPUT} or _module(box) != _module(last):
        return False
    return bool(_module(box)) or box.kind is last.kind is BoxKind.VIEW


def _drawn(group: Sequence[Box]) -> Sequence[Box]:
    last, inside = group[-1], {box.id for box in group}
    are_launches = last.kind is BoxKind.LAUNCH
    few = len(group) < (_MIN_LAUNCHES if layer_of(last.scope) is None else _MIN_IN_A_LAYER)
    if len(group) == 1 or (are_launches and few):
        return group
    ops = tallied(box.op for box in group)
    whole = last._replace(
        kind=next((box.kind for box in group if box.kind is not BoxKind.VIEW), BoxKind.VIEW),
        name=_module(last) or ops,
        origin=frozenset[int]().union(*(box.origin for box in group)),
        inputs=tuple(edge for box in group for edge in box.inputs if edge.source not in inside),
        attributes="",
        holds=tuple(held for box in group for held in box.holds),
        members="" if are_launches else ops,
        classes=distinct(x for box in group for x in box.classes),
        shared=distinct(x for box in group for x in box.shared),
        launches=tuple(x for box in group for x in box.launches),
        parts=frozenset[str]().union(*(box.parts for box in group)),
        copies=sum(box.copies for box in group) if are_launches else 1,
    )
    return [whole]
