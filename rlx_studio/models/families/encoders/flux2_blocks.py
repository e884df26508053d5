"""FLUX.2's two kinds of layer. The timestep modulates each norm, and gates each branch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rlx_studio.flow import blocks
from rlx_studio.flow.emit import Emit
from rlx_studio.flow.encoder.attention import attend, rotate
from rlx_studio.flow.encoder.parts import dense, feed_forward, glu, split
from rlx_studio.flow.encoder.specs import EncoderFfnSpec, Tokens
from rlx_studio.ir.builder import Value
from rlx_studio.ir.composites import LayerNorm


class Modulation(NamedTuple):
    """Each is `[batch, 1, hidden]`."""

    gain: Value
    shift: Value
    gate: Value

    def norm(self, x: Value, eps: float, name: str) -> Value:
        return x.apply(LayerNorm(eps), self.gain, self.shift, name=f"{name}_norm")

    def add(self, x: Value, branch: Value, name: str) -> Value:
        gated = branch.map("mul", self.gate, name=f"{name}_gate")
        return x.map("add", gated, name=f"{name}_residual")


def modulations(packed: Value, count: int) -> list[Modulation]:
    parts = split(packed, *["shift", "scale", "gate"] * count)
    triples = zip(parts[::3], parts[1::3], parts[2::3], strict=True)
    return [Modulation(scale + 1, shift, gate) for shift, scale, gate in triples]


class _Keys(NamedTuple):
    """Where one stream of a double layer has its weights."""

    scope: str
    qkv: str
    norm: str
    out: str
    ffn: str


_STREAMS = (
    _Keys("text", "add_{}_proj", "norm_added_{}", "to_add_out", "ff_context"),
    _Keys("image", "to_{}", "norm_{}", "to_out.0", "ff"),
)


@dataclass(frozen=True)
class Blocks:
    head_dim: int
    inner: int
    eps: float

    def double(
        self,
        emit: Emit,
        index: int,
        streams: Sequence[tuple[Value, list[Modulation]]],
        tokens: Tokens,
    ) -> list[Value]:
        """The text and the image each have their own weights, and meet only in attention."""
        prefix, projected, results, start = f"transformer_blocks.{index}", [], [], 0
        for keys, (x, (attn, _)) in zip(_STREAMS, streams, strict=True):
            with emit.module.scope(keys.scope):
                x, key = attn.norm(x, self.eps, "attn"), f"{prefix}.attn.{keys.qkv}"
                q, k, v = (_project(emit, x, key.format(n), x.shape[-1], n) for n in "qkv")
                projected.append((*self._normed(emit, q, k, f"{prefix}.attn.{keys.norm}"), v))
        with emit.module.scope("self_attn"):
            pairs = zip(*projected, strict=True)
            q, k, v = (emit.module.concat(pair, axis=1, name="join") for pair in pairs)
            mixed = self._attend(q, k, v, tokens)
        for keys, (x, (attn, mlp)) in zip(_STREAMS, streams, strict=True):
            with emit.module.scope(keys.scope):
                own, start = mixed.narrow(1, start, x.shape[1], name="own"), start + x.shape[1]
                attended = _project(emit, own, f"{prefix}.attn.{keys.out}", x.shape[-1], "o")
                x = attn.add(x, attended, "attn")
                normed = mlp.norm(x, self.eps, "mlp")
                fed = feed_forward(emit, normed, f"{prefix}.{keys.ffn}", self._ffn, self.eps)
                results.append(mlp.add(x, fed, "mlp"))
        return results

    def single(self, emit: Emit, index: int, x: Value, mod: Modulation, tokens: Tokens) -> Value:
        """Attention and the feed-forward network side by side, between two shared projections."""
        prefix, width = f"single_transformer_blocks.{index}.attn", x.shape[-1]
        normed, widths = mod.norm(x, self.eps, "input"), (3 * width, 2 * self.inner)
        packed = _project(emit, normed, f"{prefix}.to_qkv_mlp_proj", sum(widths), "in")
        with emit.module.scope("self_attn"):
            q, k, v = (packed.narrow(-1, i * width, width, n) for i, n in enumerate("qkv"))
            mixed = self._attend(*self._normed(emit, q, k, f"{prefix}.norm_{{}}"), v, tokens)
        with emit.module.scope("mlp"):
            gate = packed.narrow(-1, widths[0], self.inner, "gate")
            gated = glu(gate, packed.narrow(-1, widths[0] + self.inner, self.inner, "up"), "silu")
        both = emit.module.concat([mixed, gated], axis=-1, name="join")
        return mod.add(x, _project(emit, both, f"{prefix}.to_out", width, "out"), "output")

    @property
    def _ffn(self) -> EncoderFfnSpec:
        return EncoderFfnSpec(
            gate="linear_in",
            up="linear_in",
            down="linear_out",
            intermediate_size=self.inner,
            activation="silu",
            bias=False,
        )

    def _normed(self, emit: Emit, q: Value, k: Value, key: str) -> tuple[Value, Value]:
        def by_head(x: Value, part: str) -> Value:
            heads, gain = x.reshape(*x.shape[:2], -1, self.head_dim), f"{key.format(part)}.weight"
            return blocks.rms_norm(emit, heads, gain, self.eps, f"{part}_norm").reshape(*x.shape)

        return by_head(q, "q"), by_head(k, "k")

    def _attend(self, q: Value, k: Value, v: Value, tokens: Tokens) -> Value:
        width = self.head_dim
        return attend(
            rotate(q, width, tokens, "q_rope"), rotate(k, width, tokens, "k_rope"), v, width
        )


def _project(emit: Emit, x: Value, key: str, width: int, role: str) -> Value:
    return dense(emit, x, key, width, f"{role}_proj", bias=False)
