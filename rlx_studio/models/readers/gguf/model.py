"""GgufDecoder: a GGUF file opened as a decoder."""

import math
import warnings
from collections import Counter
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from gguf import GGMLQuantizationType

from rlx_studio.flow.decoder.specs import DecoderLayerSpec, PlainFfnSpec, SelfAttnPrefillSpec
from rlx_studio.ir.graph import Graph
from rlx_studio.ir.types import Format
from rlx_studio.models.families.decoders import FAMILIES
from rlx_studio.models.families.decoders.base import Decoder
from rlx_studio.models.families.pretrained import ModelFiles
from rlx_studio.models.files.chat import ChatTemplate
from rlx_studio.models.files.tokenizer import Tokenizer
from rlx_studio.models.model import Model
from rlx_studio.models.readers.gguf.config import hf_config
from rlx_studio.models.readers.gguf.header import GgufHeader, read_header
from rlx_studio.models.readers.gguf.tokenizer import Vocabulary
from rlx_studio.models.readers.gguf.weights import GgufWeights

_TEMPLATE = "tokenizer.chat_template"
_TEMPLATE_TOKENS = {"bos": "bos", "eos": "eos", "unk": "unknown", "pad": "padding"}


def open_file(path: Path) -> Model:
    model = GgufDecoder(path.stem, read_header(path))
    if notice := model.expansion_notice():
        warnings.warn(notice, stacklevel=2)
    return model


class GgufDecoder(Decoder):
    def __init__(self, name: str, header: GgufHeader) -> None:
        config = hf_config(header)
        self._header, self._weights = header, GgufWeights(header, config)
        self._vocabulary = Vocabulary(header.metadata)
        source = ModelFiles(
            name,
            config,
            has_weights=True,
            weights=self._weights,
            interleaved_rope=self._weights.architecture in ("llama", "granite"),
            gains_include_one=True,
            files=header.files,
        )
        spec = config.choice("model_type", FAMILIES)(source).spec
        super().__init__(source, replace(spec, layers=tuple(map(_untransposed, spec.layers))))
        self.graph(self.workload())  # Building it asks for every tensor.
        self._weights.refuse_unused(len(spec.layers))

    def expansion_notice(self) -> str | None:
        """What the device will hold as F32, though the file does not."""
        taken = ((self._header.tensors[name], held) for name, held in self._weights.taken.items())
        expanded = [
            tensor
            for tensor, held in taken
            if held is Format.F32 and tensor.kind != GGMLQuantizationType.F32
        ]
        if not expanded:
            return None
        kinds = Counter(tensor.kind.name for tensor in expanded)
        size = 4 * sum(math.prod(tensor.shape) for tensor in expanded) / 2**20
        return (
            f"{self._header.metadata.origin}: tensors that cannot stay packed "
            f"({', '.join(f'{count} in {kind}' for kind, count in kinds.most_common())}) "
            f"are expanded at load, to {size:.1f} MiB as f32; their kernels are timed that way"
        )

    def check_weights(self, graph: Graph) -> None:
        super().check_weights(graph)
        for name in self._weights.taken:
            self._header.tensor(name).require_decodable()

    @cached_property
    def stop_tokens(self) -> frozenset[int]:
        return self._vocabulary.stop_tokens()

    def tokenizer(self) -> Tokenizer | None:
        return self._tokenizer

    @cached_property
    def _tokenizer(self) -> Tokenizer | None:
        return self._vocabulary.tokenizer()

    def chat_template(self) -> ChatTemplate | None:
        metadata, named = self._header.metadata, self._vocabulary.named
        if not (texts := metadata.items(_TEMPLATE, str)):
            return None
        tokens = {f"{x}_token": text for x, y in _TEMPLATE_TOKENS.items() if (text := named(y))}
        return ChatTemplate(texts[0], tokens, f"{metadata.origin}: {_TEMPLATE}")


def _untransposed(layer: DecoderLayerSpec) -> DecoderLayerSpec:
    """GGUF stores every matrix `[out, in]`, even those that GPT-2's checkpoints do not."""
    attention, ffn = layer.attention, layer.ffn
    if isinstance(attention, SelfAttnPrefillSpec) and isinstance(ffn, PlainFfnSpec):
        attention, ffn = replace(attention, transposed=False), replace(ffn, transposed=False)
    return replace(layer, attention=attention, ffn=ffn)
