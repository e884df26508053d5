"""Whole steps: a layer, the last row of a prompt, and the draw of the next token."""

from rlx_studio.compiler.exemplars.attention import cached_attention
from rlx_studio.compiler.exemplars.sketch import WIDTH, Sketch, exemplar
from rlx_studio.ir.builder import Value
from rlx_studio.ir.primitives import Gather
from rlx_studio.ir.sampling import Sample, drawn

_VOCABULARY = 300


def _layer(s: Sketch, x: Value) -> Value:
    x = x + s.linear(cached_attention(s, s.norm(x, "input_norm")), "o_proj")
    normed = s.norm(x, "post_norm")
    gated = s.linear(normed, "gate_proj").map("silu") * s.linear(normed, "up_proj")
    return x + s.linear(gated, "down_proj")


@exemplar("persistent_layer_megakernel", "cuda_graphs")
def decoder_layer(s: Sketch) -> Value:
    return _layer(s, s.tokens(1))


@exemplar()
def last_layer_rows(s: Sketch) -> Value:
    return s.norm(_layer(s, s.tokens(9)).narrow(1, 8, 1, name="last_token"), "final_norm")


def _next_token(s: Sketch, sample: Sample) -> dict[str, Value]:
    ids, table = s.ids(1), s.weight("table", _VOCABULARY, WIDTH)
    logits = s.linear(s.norm(table.apply(Gather(), ids, name="embed")), "lm_head", _VOCABULARY)
    return {"logits": logits, **drawn(logits, 1, sample)}


@exemplar()
def fused_sampling(s: Sketch) -> dict[str, Value]:
    return _next_token(s, Sample())


@exemplar()
def sampling(s: Sketch) -> dict[str, Value]:
    return _next_token(s, Sample(temperature=0.8, top_k=20, top_p=0.9, seed=1))
