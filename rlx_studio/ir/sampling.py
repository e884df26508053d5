"""Token sampling as part of the graph, so that it runs on the device."""

from dataclasses import dataclass
from functools import lru_cache

from rlx_studio.ir.blocks import Block
from rlx_studio.ir.builder import Builder, Value
from rlx_studio.ir.composites import Softmax
from rlx_studio.ir.graph import Graph
from rlx_studio.ir.leaves import Iota, Position
from rlx_studio.ir.primitives import TopK

NEXT_TOKEN, NEXT_POSITION = "next_token", "next_position"

NUCLEUS_CANDIDATES = 64
"""With top-p and no top-k, the nucleus is cut from this many of the likeliest tokens."""

_EXCLUDED = -1e30


@dataclass(frozen=True)
class Sample(Block):
    """A token `[B, 1]` from logits `[B, V]` and the position that it will take.

    The draw is the largest score after Gumbel noise, which depends only on the seed, the position,
    the row and the token's rank, so every backend draws alike. A temperature of 0 is greedy.
    """

    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    seed: int = 0

    def define(self, *operands: Value) -> Value:
        logits, position = operands
        if self.temperature == 0:
            return logits.apply(TopK(1), name="best")
        wanted = self.top_k or (NUCLEUS_CANDIDATES if self.top_p < 1 else 0)
        count = min(wanted, logits.shape[1])
        if not count:
            return self._draw(logits / self.temperature, position)
        candidates = logits.apply(TopK(count), name="candidates")
        scores = logits.take(candidates) / self.temperature
        return candidates.take(self._draw(self._nucleus(scores), position), name="token")

    def _nucleus(self, scores: Value) -> Value:
        """A candidate stays if the likelier ones hold less than `top_p` of the candidates' mass."""
        if self.top_p >= 1:
            return scores
        rank = scores.builder.add(Iota(scores.shape[1]))
        chances = scores.apply(Softmax()).reshape(scores.shape[0], 1, -1)
        likelier = rank.map("lt", rank.reshape(-1, 1)).map("where", chances, 0.0).reduce("sum")
        return likelier.reshape(*scores.shape).map("lt", self.top_p).map("where", scores, _EXCLUDED)

    def _draw(self, scores: Value, position: Value) -> Value:
        counter = scores.builder.add(Iota(scores.type.size)).reshape(*scores.shape)
        stream = position.map("uniform", self.seed).map("to_bits")
        noise = stream.map("uniform", counter).map("log").map("neg").map("log")
        return (scores - noise).apply(TopK(1), name="draw")


def drawn(logits: Value, tokens: int, sample: Sample) -> dict[str, Value]:
    """The token that follows a step of `tokens`, and its position."""
    with logits.builder.scope("sampler"):
        position = logits.builder.add(Position(tokens))
        token = _last_row(logits).apply(sample, position, name="sample")
        return {NEXT_TOKEN: token, NEXT_POSITION: position.map("copy", name="advance")}


@lru_cache(8)
def with_sampler(graph: Graph, tokens: int, sample: Sample, keep_logits: bool) -> Graph:
    builder = Builder(graph.name)
    builder.nodes += graph.nodes
    named = zip(graph.output_names, graph.outputs, strict=True)
    outputs = {name: Value(builder, node) for name, node in named}
    token = drawn(outputs["logits"], tokens, sample)
    if not keep_logits:  # NaN ranks first, so the drawn token's logit shows if any was.
        with builder.scope("sampler"):
            last = _last_row(outputs["logits"])
            outputs = {"logits": last.take(token[NEXT_TOKEN], name="drawn_logit")}
    return builder.finish(outputs | token)


def _last_row(logits: Value) -> Value:
    if logits.shape[1] > 1:
        logits = logits.narrow(1, logits.shape[1] - 1, 1)
    return logits.reshape(logits.shape[0], -1)
