"""Lookups, projections, norms, feed-forward networks and pooling."""

from typing import Self

from rlx_studio.errors import StudioError
from rlx_studio.flow import blocks
from rlx_studio.flow.decoder.ffn import gated_ffn
from rlx_studio.flow.decoder.specs import GatedFfnSpec
from rlx_studio.flow.emit import Emit
from rlx_studio.flow.encoder.parts import feed_forward
from rlx_studio.flow.encoder.specs import EncoderFfnSpec
from rlx_studio.flow.shape import Dim, Shape
from rlx_studio.flow.stages import Stages
from rlx_studio.flow.weights import require_shape
from rlx_studio.ir.builder import Value
from rlx_studio.ir.primitives import Strided
from rlx_studio.ir.types import DType, Type

EMBEDDING = "model.embed_tokens.weight"
_LAST_TOKEN = "last_token_idx"


class SmallBlocks(Stages):
    def embed(
        self, weight_key: str, *, vocab_size: int | None = None, hidden_size: int | None = None
    ) -> Self:
        """Look up the table's rows by the ids in `x`."""

        def look_up(emit: Emit, x: Value) -> Value:
            rows = blocks.lookup(emit, x, weight_key, vocab_size, hidden_size)
            emit.state.embed_weight = emit.load_param(weight_key)
            emit.state.hidden_shape = Shape(*rows.type)
            return rows

        return self._then("embed", look_up)

    def token_embed(self, *, vocab_size: int | None = None, hidden_size: int | None = None) -> Self:
        return self.embed(EMBEDDING, vocab_size=vocab_size, hidden_size=hidden_size)

    def gather_from_input(
        self,
        input_name: str,
        weight_key: str,
        *,
        rows: int | None = None,
        hidden_size: int | None = None,
    ) -> Self:
        """`table[input]`, in place of `x`."""

        def look_up(emit: Emit, _: Value) -> Value:
            return blocks.lookup(emit, emit.flow_input(input_name), weight_key, rows, hidden_size)

        return self._then("gather_from_input", look_up, input_name)

    def gather_add(self, input_name: str, weight_key: str, *, rows: int | None = None) -> Self:
        """`x + table[input]`."""

        def add(emit: Emit, x: Value) -> Value:
            ids = emit.flow_input(input_name)
            return x + blocks.lookup(emit, ids, weight_key, rows, x.shape[-1])

        return self._then("gather_add", add, input_name)

    def position_add(self, weight_key: str, *, rows: int | None = None) -> Self:
        """Add to each token the row of a learned table for its position."""

        def add(emit: Emit, x: Value) -> Value:
            table, count = emit.load_param(weight_key, shape=(rows, x.shape[-1])), x.shape[1]
            if emit.state.cache_rows:
                return x + emit.step_rows(table, count, "position_rows")
            return x + table.narrow(0, 0, count, name="position_rows")

        return self._then("position_add", add, "positions")

    def linear(self, weight_key: str, transpose: bool, *, out_features: int | None = None) -> Self:
        """`x·W`. The weight is stored `[out, in]` if `transpose`, and `[in, out]` if not."""
        name = _role(weight_key)

        def project(emit: Emit, x: Value) -> Value:
            if transpose:
                return blocks.linear(emit, x, weight_key, out_features, name)
            rows = emit.load_param(weight_key, transpose=True, shape=(x.shape[-1], out_features))
            return emit.module.linear(x, rows, name=name)

        return self._then("linear", project)

    def layer_norm(self, gamma_key: str, beta_key: str, eps: float) -> Self:
        return self._then(
            "layer_norm",
            lambda emit, x: blocks.layer_norm(emit, x, gamma_key, beta_key, eps, _role(gamma_key)),
        )

    def rms_norm(self, weight_key: str, eps: float) -> Self:
        return self._then(
            "rms_norm", lambda emit, x: blocks.rms_norm(emit, x, weight_key, eps, _role(weight_key))
        )

    def final_norm(self, eps: float) -> Self:
        return self._then(
            "final_norm",
            lambda emit, x: blocks.rms_norm(emit, x, "model.norm.weight", eps, "final_norm"),
        )

    def residual_save(self) -> Self:
        """Remember `x`. There is one slot, and a second save overwrites it."""

        def save(emit: Emit, x: Value) -> Value:
            emit.state.residual_skip = x
            return x

        return self._then("residual_save", save)

    def residual_add(self) -> Self:
        """Add the saved value, and empty the slot."""

        def add(emit: Emit, x: Value) -> Value:
            saved, emit.state.residual_skip = emit.state.residual_skip, None
            if saved is None:
                raise StudioError("residual_add needs an earlier residual_save")
            return saved.map("add", x, name="residual")

        return self._then("residual_add", add)

    def swiglu(
        self, gate_key: str, up_key: str, down_key: str, *, intermediate_size: int | None = None
    ) -> Self:
        """`(silu(x·gate) * (x·up))·down`, the weights being `[out, in]`."""
        spec = GatedFfnSpec(
            gate_key=gate_key, up_key=up_key, down_key=down_key, intermediate_size=intermediate_size
        )
        return self._then("swiglu", lambda emit, x: gated_ffn(emit, x, spec))

    def swiglu_hf_mlp(self, prefix: str, *, intermediate_size: int | None = None) -> Self:
        """`swiglu` on `{prefix}.gate_proj.weight` and its kin."""
        spec = GatedFfnSpec.hf_mlp(prefix, intermediate_size)
        return self._then("swiglu_hf_mlp", lambda emit, x: gated_ffn(emit, x, spec))

    def gelu_ffn(self, layer_prefix: str, *, intermediate_size: int | None = None) -> Self:
        """BERT's feed-forward network, without its norm or its residual."""
        spec = EncoderFfnSpec(
            up="intermediate.dense", down="output.dense", intermediate_size=intermediate_size
        )
        return self._then("gelu_ffn", lambda emit, x: feed_forward(emit, x, layer_prefix, spec, 0))

    def cls_token_pool(self, batch: Dim, hidden: int) -> Self:
        """`x[:, 0]`."""

        def pool(emit: Emit, x: Value) -> Value:
            require_shape("cls_token_pool's input", x.shape, (emit.length(batch), None, hidden))
            return x.narrow(1, 0, 1, name="cls_token").reshape(-1, hidden)

        return self._then("cls_token_pool", pool)

    def gather_last_token_at(self, batch: Dim, seq: Dim) -> Self:
        """`x[:, seq - 1 : seq]`."""
        return self._then(
            "gather_last_token_at",
            lambda emit, x: x.narrow(1, emit.length(seq) - 1, 1, name="last_token"),
        )

    def gather_last_token_dynamic(self, batch: Dim) -> Self:
        """Each sequence's token at the input `last_token_idx`, which is declared if need be."""

        def gather(emit: Emit, x: Value) -> Value:
            count, inputs = emit.length(batch), emit.state.inputs
            require_shape("gather_last_token_dynamic's input", x.shape, (count, None, None))
            if _LAST_TOKEN not in inputs:
                inputs[_LAST_TOKEN] = emit.module.input(_LAST_TOKEN, Type((count,), DType.I32))
            # A lookup by token lets the ids be checked against the sequence's length.
            ids, width = inputs[_LAST_TOKEN].reshape(count), x.shape[2]
            pairs = emit.module.gather(x.transpose(1, 0, 2), ids, name="last_token")
            return pairs.apply(Strided((count, 1, width), ((count + 1) * width, 0, 1)))

        return self._then("gather_last_token_dynamic", gather)


def _role(key: str) -> str:
    """What to call the node that uses a weight: `o_proj`, for `self_attn.o_proj.weight`."""
    return key.removesuffix(".weight").removesuffix(".gamma").rpartition(".")[2]
