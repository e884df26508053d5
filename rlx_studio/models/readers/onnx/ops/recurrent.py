"""RNN, GRU and LSTM. Each direction is one block, which lowering unrolls over the sequence."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from rlx_studio.ir.blocks import Block, Linear
from rlx_studio.ir.builder import Value
from rlx_studio.ir.leaves import Iota
from rlx_studio.models.readers.onnx.ops.table import op, require
from rlx_studio.models.readers.onnx.ops.views import narrowed
from rlx_studio.models.readers.onnx.tensors import expanded, permuted

_ACTIVATIONS = ("sigmoid", "tanh", "relu", "softplus")


@dataclass(frozen=True)
class Recurrence(Block):
    """Gives the hidden state at each step, and then each last state: `[T + states, B, H]`.

    Operands: the projected inputs `[T, B, gates * H]`, the recurrent weights, and the first states.
    If `masked`, the next says which steps count, as `[T, B, 1]`. The cell's own come last.
    """

    activations: tuple[str, ...]
    reverse: bool = False
    masked: bool = False
    clip: float | None = None

    states = 1

    @abstractmethod
    def step(self, x: Value, weights: Value, *rest: Value) -> list[Value]: ...

    def define(self, *operands: Value) -> Value:
        inputs, weights, *rest = operands
        state, extras = rest[: self.states], rest[self.states + self.masked :]
        steps, rows = range(inputs.shape[0]), {}
        for t in reversed(steps) if self.reverse else steps:
            after = self.step(narrowed(inputs, 0, t, 1), weights, *state, *extras)
            rows[t] = after[0]
            if self.masked:
                counts = narrowed(rest[self.states], 0, t, 1)
                rows[t] = counts.map("where", after[0], 0)
                after = [counts.map("where", *pair) for pair in zip(after, state, strict=True)]
            state = after
        return inputs.builder.concat([*(rows[t] for t in steps), *state], 0)

    def activated(self, x: Value, which: int) -> Value:
        if self.clip is not None:
            x = x.map("max", -self.clip).map("min", self.clip)
        return x.map(self.activations[which])


def _parts(x: Value, count: int, axis: int = -1) -> list[Value]:
    width = x.shape[axis] // count
    return [narrowed(x, x.axis(axis), i * width, width) for i in range(count)]


@dataclass(frozen=True)
class Rnn(Recurrence):
    def step(self, x: Value, weights: Value, *rest: Value) -> list[Value]:
        return [self.activated(x + rest[0].matmul(weights), 0)]


@dataclass(frozen=True)
class Gru(Recurrence):
    """Its own operand is the recurrent bias."""

    linear_before_reset: bool = False

    def step(self, x: Value, weights: Value, *rest: Value) -> list[Value]:
        hidden, bias = rest
        given, recalled = _parts(x, 3), _parts(hidden.matmul(weights) + bias, 3)
        update, reset = (self.activated(given[i] + recalled[i], 0) for i in (0, 1))
        if self.linear_before_reset:
            memory = reset * recalled[2]
        else:
            memory = (reset * hidden).matmul(_parts(weights, 3, 0)[2]) + _parts(bias, 3)[2]
        return [(1 - update) * self.activated(given[2] + memory, 1) + update * hidden]


@dataclass(frozen=True)
class Lstm(Recurrence):
    """Its own operand, if it has one, is the peepholes."""

    input_forget: bool = False

    states = 2

    def step(self, x: Value, weights: Value, *rest: Value) -> list[Value]:
        hidden, cell, *peepholes = rest
        gates = _parts(x + hidden.matmul(weights), 4)

        def gate(place: int, seen: Value) -> Value:
            peeped = [_parts(each, 3)[place] * seen for each in peepholes]
            return self.activated(sum(peeped, gates[place]), 0)

        admitted = gate(0, cell)
        kept = 1 - admitted if self.input_forget else gate(2, cell)
        cell = kept * cell + admitted * self.activated(gates[3], 1)
        return [gate(1, cell) * cell.map(self.activations[2]), cell]


def _recurrent(cell: type[Recurrence], *usual: str) -> Callable[..., list[Value]]:
    def translate(
        x: Value,
        w: Value,
        r: Value,
        bias: Value | None = None,
        lengths: Value | None = None,
        hidden: Value | None = None,
        memory: Value | None = None,
        peepholes: Value | None = None,
        *,
        activations: Sequence[bytes] = (),
        clip: float | None = None,
        direction: str = "forward",
        hidden_size: int = 0,
        input_forget: int = 0,
        layout: int = 0,
        linear_before_reset: int = 0,
    ) -> list[Value]:
        names = [name.decode().lower() for name in activations] or list(usual * 2)
        for name in names:
            require("activations", name, _ACTIVATIONS)
        time_first = (1, 0, 2) if layout else (0, 1, 2)
        x, builder, (sides, _, width) = permuted(x, *time_first), x.builder, r.shape
        (steps, batch, _), zero = x.shape, builder.constant(0)
        starts = [
            permuted(given, *time_first) if given else expanded(zero, sides, batch, width)
            for given in (hidden, memory)[: cell.states]
        ]
        times = builder.add(Iota(steps)).reshape(-1, 1, 1)
        masks = [times.map("lt", lengths.reshape(-1, 1))] if lengths else []
        options = {"input_forget": input_forget, "linear_before_reset": linear_before_reset}
        results = []
        for side in range(sides):
            own = partial(_of_direction, side)
            ahead, behind = _parts(own(bias or expanded(zero, sides, 2 * r.shape[1])), 2)
            extras = [behind] if cell is Gru else [own(peepholes)] if peepholes else []
            projected = x.apply(Linear(), own(w), ahead if cell is Gru else ahead + behind)
            block = cell(
                tuple(names[side * len(usual) :][: len(usual)]),
                side == 1 or direction == "reverse",
                bool(masks),
                clip,
                **{key: True for key, value in options.items() if value},
            )
            first = (narrowed(start, 0, side, 1) for start in starts)
            result = projected.apply(block, own(r), *first, *masks, *extras)
            results.append(result.reshape(-1, 1, batch, width))
        both = builder.concat(results, 1) if results[1:] else results[0]
        every = both.narrow(0, 0, steps)
        last = (both.narrow(0, steps + i, 1).reshape(sides, batch, -1) for i in range(cell.states))
        every = every.transpose(2, 0, 1, 3) if layout else every
        return [every, *(permuted(state, *time_first) for state in last)]

    return translate


def _of_direction(side: int, weights: Value) -> Value:
    return narrowed(weights, 0, side, 1).reshape(*weights.shape[1:])


op("RNN")(_recurrent(Rnn, "tanh"))
op("GRU")(_recurrent(Gru, "sigmoid", "tanh"))
op("LSTM")(_recurrent(Lstm, "sigmoid", "tanh", "tanh"))
