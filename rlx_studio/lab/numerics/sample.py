"""A bundle's sample: what its programs should give, computed with no adapter."""

from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, replace
from itertools import count
from typing import TypeVar

import numpy as np

from rlx_studio.compiler.pipeline import compile_graph
from rlx_studio.ir.backend import reference
from rlx_studio.ir.graph import Graph
from rlx_studio.ir.leaves import Param
from rlx_studio.ir.program import Buffer, Program
from rlx_studio.ir.types import Array
from rlx_studio.ir.weights import Weight
from rlx_studio.lab.class_switches import switched
from rlx_studio.lab.context import Context
from rlx_studio.lab.numerics.error_metric import EXACT
from rlx_studio.lab.numerics.rounding import as_held, rounds
from rlx_studio.lab.trial import empty_states
from rlx_studio.profile.compile_profile import CompileProfile
from rlx_studio.profile.registry import CLASSES

T = TypeVar("T")

_NO_LIMIT = 1 << 62

ROUNDED = 0.25
"""The bound if the profile or the model rounds activations. Two right devices may then round a near
tie apart, and differ by what the rounding costs. A wrong kernel or shard gives an error near 1."""


@dataclass(frozen=True)
class _Held(Weight):
    buffer: Buffer

    def load(self) -> Array:
        assert self.buffer.weight
        return as_held(self.buffer.weight.load(), self.buffer)


def expected_outputs(
    context: Context, profile: CompileProfile, progress: Callable[[float], T]
) -> Generator[T, None, dict[str, Array]]:
    """From empty state, in float64 with the profile's roundings, in the types that a device gives.

    The reference loads one weight at a time.
    """
    graph = _rounded_graph(context, profile)
    steps = reference().evaluating(graph, {**context.inputs, **empty_states(graph)}, 0)
    for done in count():
        yield progress(done / len(graph.nodes))
        try:
            next(steps)
        except StopIteration as end:
            values = end.value
            break
    named = zip(graph.output_names, graph.outputs, strict=True)
    return {name: np.array(values[name], graph[x].dtype.numpy, order="C") for name, x in named}


def bound_of(programs: Iterable[Program]) -> float:
    kernels = {launch.kernel for program in programs for launch in program.launches}
    ops = (node.op for kernel in kernels for node in kernel.body.nodes)
    return ROUNDED if any(map(rounds, ops)) else EXACT


def _rounded_graph(context: Context, profile: CompileProfile) -> Graph:
    """With no limit on a binding, no weight or output is cut into parts. A plug-in's class that
    claims to be exact is left out, so that the sample puts it to the test."""
    for entry in (x for x in CLASSES if x.origin == "plugin" and not x.lossy):
        profile = switched(profile, entry.id, False, None)
    unlimited = replace(context.target, binding_bytes=_NO_LIMIT)
    compilation = compile_graph(context.hir, profile, context.workload.phase, unlimited)
    held = {
        Param(x.weight): Param(_Held(x.weight.name, x.weight.shape, x))
        for x in compilation.program.buffers
        if x.weight
    }
    nodes = tuple(
        node._replace(op=held.get(node.op, node.op)) if isinstance(node.op, Param) else node
        for node in compilation.fused.nodes
    )
    return replace(compilation.fused, nodes=nodes)
