"""A plug-in's class: an entry and a rule, made from a pattern, a move and an exemplar.

A rule that raises on some graph declines that site, with its line for a reason.
"""

import re
import traceback
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from rlx_studio.compiler.fusion.exemplar import Drawing
from rlx_studio.compiler.fusion.rule import Match, Move, Nodes, Rewrite, Rule, covering, together
from rlx_studio.errors import StudioError
from rlx_studio.ir.builder import Builder, Value
from rlx_studio.ir.graph import Graph, Node
from rlx_studio.ir.pattern import Pattern
from rlx_studio.profile.registry import FusionClass

_FIRST = 0
"""A plug-in is there to be tried, so it gets its nodes before any class of Studio's."""
_STUDIO = Path(__file__).parents[1]


class PluginClass(NamedTuple):
    entry: FusionClass
    rule: Rule


def merge(name: str, meaning: str, pattern: Pattern, exemplar: Drawing) -> PluginClass:
    """A class that runs every op of the pattern in one launch."""
    entry = _entry(name, meaning)
    rule = _GuardedRule(entry.id, Move.MERGE, pattern, exemplar, priority=_FIRST, site=covering())
    return PluginClass(entry, rule)


def rewrite(
    name: str, meaning: str, pattern: Pattern, exemplar: Drawing, *, lossy: bool = False
) -> Callable[[Rewrite], PluginClass]:
    """Decorates a function that gets the captures as values, and builds what replaces the match.

    A `lossy` class may change the values: how much is then its cost, and no error.
    """
    entry = replace(_entry(name, meaning), lossy=lossy, brings_loss=lossy, approximates=lossy)

    def decorate(build: Rewrite) -> PluginClass:
        def site(graph: Graph, m: Nodes) -> Match:
            return together(m.ops, into=build, decline_reason=_misfit(graph, m, build))

        rule = _GuardedRule(entry.id, Move.REWRITE, pattern, exemplar, priority=_FIRST, site=site)
        return PluginClass(entry, rule)

    return decorate


def fault_in_words(error: BaseException) -> str:
    """The error, after the innermost line that led to it and is not Studio's own."""
    frames = [(x.filename, x.lineno) for x in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError):
        frames.append((error.filename or "", error.lineno))
    theirs = [
        f"{Path(file).name}, line {line}: "
        for file, line in frames
        if not (file.startswith("<") or Path(file).is_relative_to(_STUDIO))
    ]
    kind = "" if isinstance(error, StudioError) else f"{type(error).__name__}: "
    return "".join(
        (*theirs[-1:], kind, error.msg if isinstance(error, SyntaxError) else str(error))
    )


class _GuardedRule(Rule):
    def find(self, graph: Graph, node: Node) -> Match | None:
        try:
            return super().find(graph, node)
        except Exception as error:
            return Match((node.id,), decline_reason=fault_in_words(error))


def _entry(name: str, meaning: str) -> FusionClass:
    if not re.fullmatch("[A-Za-z][A-Za-z0-9]*", name):
        raise StudioError(f"a class's name is letters and digits, as in AddNorm, not {name!r}")
    class_id = re.sub("(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()
    return FusionClass(name, class_id, "plugin", "plug-in", "fused", meaning)


def _misfit(graph: Graph, m: Nodes, build: Rewrite) -> str:
    """Builds the replacement in a copy of the graph, so that a fault shows before it is fired."""
    builder = Builder()
    builder.nodes += graph.nodes
    result = build(m.as_values(lambda node: Value(builder, node)))
    if not isinstance(result, Value):
        return f"its function must return a value of the graph, not {result!r}"
    if result.type != m.root.type:
        return f"its replacement is {result.type}, but what it replaces is {m.root.type}"
    kinds = (type(node.op) for node in builder.nodes[len(graph.nodes) :])
    foreign = (x.__name__ for x in kinds if not x.__module__.startswith("rlx_studio."))
    return next((f"a plug-in cannot define an op, as {name} is" for name in foreign), "")
