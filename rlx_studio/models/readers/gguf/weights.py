"""GgufWeights: a file's tensors, under the names and shapes that the decoder recipe uses."""

import re
from dataclasses import replace

from rlx_studio.errors import StudioError
from rlx_studio.flow.weights import WeightSource, require_shape
from rlx_studio.ir.types import Dims, Format
from rlx_studio.ir.weights import Weight
from rlx_studio.limits import LAYERS
from rlx_studio.models.files.config import Config
from rlx_studio.models.readers.gguf.header import GgufHeader
from rlx_studio.models.readers.gguf.layouts import (
    GroupedColumns,
    GroupedHeads,
    JoinedUpProjection,
    LogRate,
)
from rlx_studio.models.readers.gguf.names import gguf_name
from rlx_studio.models.readers.gguf.tensor import GgufTensor


class GgufWeights(WeightSource):
    def __init__(self, header: GgufHeader, config: Config) -> None:
        self._header = header
        self._config = config
        self.architecture = header.architecture
        self.taken: dict[str, Format] = {}
        """Each tensor that the recipe has asked for, with the format that it was given in."""

    def has(self, key: str) -> bool:
        return gguf_name(key, self.architecture) in self._header.tensors

    def shape(self, key: str) -> Dims:
        return self._header.tensor(gguf_name(key, self.architecture)).shape

    def weight(self, key: str, shape: Dims) -> Weight:
        name = gguf_name(key, self.architecture)
        if name.endswith("attn_kv_b.weight"):
            return self._up_projection(name, shape)
        weight: Weight = self._tensor(name, shape)
        if ".linear_attn." in key:
            weight = self._of_delta_net(weight)
        self.taken[name] = weight.format
        return weight

    def _tensor(self, name: str, shape: Dims) -> GgufTensor:
        """The converter drops axes of length 1 from some tensors."""
        tensor = self._header.tensor(name)
        if tensor.shape[-1] != shape[-1] or _squeezed(tensor.shape) != _squeezed(shape):
            require_shape(f"tensor {name!r} in {self._header.metadata.origin}", tensor.shape, shape)
        return replace(tensor, shape=shape)

    def _up_projection(self, name: str, shape: Dims) -> Weight:
        """The recipe rearranges this one on the host, so it is never held packed."""
        if name in self._header.tensors:
            self.taken[name] = Format.F32
            return self._tensor(name, shape)
        sizes = ("num_attention_heads", "qk_nope_head_dim", "v_head_dim")
        (heads, key_width, value_width), rank = map(self._config.size, sizes), shape[-1]
        keys = self._tensor(name.replace("kv_b", "k_b"), (heads, rank, key_width))
        values = self._tensor(name.replace("kv_b", "v_b"), (heads, value_width, rank))
        self.taken |= dict.fromkeys((keys.name, values.name), Format.F32)
        return JoinedUpProjection(name, shape, keys, values)

    def _of_delta_net(self, weight: Weight) -> Weight:
        name, shape, role = weight.name, weight.shape, weight.name.split(".")[2]
        key_heads, value_heads, key_width = (
            self._config.size(f"linear_{x}")
            for x in ("num_key_heads", "num_value_heads", "key_head_dim")
        )
        if role == "ssm_a":
            weight = LogRate(name, shape, weight)
        if key_heads == value_heads or role == "ssm_norm":
            return weight
        if role == "ssm_out":
            return GroupedColumns(name, shape, weight, key_heads, value_heads)
        queries_and_keys = 2 * key_heads * key_width if role in ("attn_qkv", "ssm_conv1d") else 0
        return GroupedHeads(name, shape, weight, key_heads, value_heads, queries_and_keys)

    def refuse_unused(self, layers: int) -> None:
        """Once the recipe has taken its tensors, any other would be maths that was left out."""
        header = self._header
        drafting = header.metadata.size(
            f"{self.architecture}.nextn_predict_layers", 0, least=0, most=LAYERS.most
        )
        skipped = [rf"blk\.{index}\." for index in range(layers, layers + drafting)]
        harmless = re.compile("|".join([r"rope_(freqs|factors_long|factors_short)\.", *skipped]))
        for name in header.tensors:
            if name not in self.taken and not harmless.match(name):
                raise StudioError(
                    f"{header.metadata.origin} has the tensor {name!r}, "
                    f"which Studio's {self.architecture} does not use"
                )


def _squeezed(shape: Dims) -> Dims:
    return tuple(length for length in shape if length > 1)
