"""ConfigReader: the config keys that decoder families share, with LLaMA's as defaults."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from rlx_studio.flow.decoder.specs import (
    DecoderLayerSpec,
    FfnSpec,
    GatedFfnSpec,
    MixerSpec,
    NormKind,
    NormSpec,
    RopeSpec,
    SelfAttnPrefillSpec,
)
from rlx_studio.flow.specs import MaskKind
from rlx_studio.limits import LAYERS
from rlx_studio.models.families.decoders.base import Decoder
from rlx_studio.models.families.decoders.rope_config import read_rope
from rlx_studio.models.families.decoders.spec import Classifier, DecoderSpec
from rlx_studio.models.families.pretrained import QUANTISATION, ModelFiles
from rlx_studio.models.files.config import ACTIVATIONS, Config


class ConfigReader:
    """Makes the specs of LLaMA's parts from a config, for a family to adjust with `replace`.

    `classes` are the `architectures` that the family runs, and `defaults` its values for keys that
    a config leaves out. With `plus_one`, its checkpoints store each norm's gain less 1.
    """

    def __init__(
        self,
        source: ModelFiles,
        *classes: str,
        defaults: Mapping[str, object] | None = None,
        plus_one: bool = False,
        partial_rope: bool = False,
    ) -> None:
        scorers = [x.replace("ForCausalLM", "ForSequenceClassification") for x in classes]
        named, known = source.config.names("architectures"), [x.lower() for x in classes]
        self._classifies = any(name not in known for name in named)
        if not set(named) <= {*known, *map(str.lower, scorers)}:
            raise source.config.refusal("architectures", f"Studio runs {' or '.join(classes)}")
        self.config = config = _text_part(source.config).with_defaults(defaults or {})
        config.require(is_causal=True, add_cross_attention=False, rope_interleaved=False)
        config.ignore("is_decoder")
        self.norm_kind: NormKind = "rms"
        if plus_one and not source.gains_include_one:
            self.norm_kind = "rms_plus_one"
        self._source, self._partial_rope = replace(source, config=config), partial_rope

    @cached_property
    def depth(self) -> int:
        return self.config.size("num_hidden_layers", most=LAYERS.most)

    @cached_property
    def eps(self) -> float:
        return self.config.number("rms_norm_eps", 1e-6)

    @cached_property
    def activation(self) -> str:
        return self.config.choice("hidden_act", ACTIVATIONS, "silu")

    @cached_property
    def head_dim(self) -> int:
        config = self.config
        hidden, heads = config.size("hidden_size"), config.size("num_attention_heads")
        if "head_dim" not in config and hidden % (2 * heads):
            raise config.refusal("hidden_size", f"it must split into {heads} heads of even width")
        if (head_dim := config.size("head_dim", hidden // heads)) % 2:
            raise config.refusal("head_dim", "RoPE needs it to be even")
        return head_dim

    @cached_property
    def rope(self) -> RopeSpec:
        rope = read_rope(self.config, self.head_dim, partial=self._partial_rope)
        return replace(rope, interleaved=self._source.interleaved_rope)

    @property
    def window(self) -> MaskKind:
        """The mask of a windowed layer. A config's window counts the query's own key."""
        if "sliding_window" not in self.config:
            return MaskKind.CAUSAL
        return MaskKind.sliding_window(self.config.size("sliding_window") - 1)

    def layers_of_type(self, kind: str, otherwise: Callable[[int], bool]) -> list[bool]:
        """Which layers are of a kind besides `full_attention`: by `layer_types`, if it is given."""
        if "layer_types" not in self.config:
            return [otherwise(index) for index in range(self.depth)]
        types = self.config.names("layer_types")
        if len(types) != self.depth or not set(types) <= {kind, "full_attention"}:
            reason = f"each of the {self.depth} layers must be {kind} or full_attention"
            raise self.config.refusal("layer_types", reason)
        return [name == kind for name in types]

    def prefix(self, index: int) -> str:
        return f"model.layers.{index}"

    def norm(self, name: str) -> NormSpec:
        return NormSpec(f"{name}.weight", self.eps, self.norm_kind)

    def attention(self, index: int, *, qk_norm: bool = False, **fields: Any) -> SelfAttnPrefillSpec:
        """Grouped-query attention, with any other `fields` of its spec."""
        config, prefix = self.config, self.prefix(index)
        heads = config.size("num_attention_heads")
        if heads % (kv_heads := config.size("num_key_value_heads", heads)):
            raise config.refusal("num_key_value_heads", f"it must divide the {heads} query heads")
        if qk_norm:
            fields |= {key: self.norm(f"{prefix}.self_attn.{key}") for key in ("q_norm", "k_norm")}
        if "rope" not in fields:
            fields["rope"] = self.rope
        spec = SelfAttnPrefillSpec.hf_layer(prefix, heads, self.head_dim, kv_heads)
        return replace(spec, **fields)

    def ffn(self, index: int, name: str = "mlp", size: int | None = None) -> GatedFfnSpec:
        size = size or self.config.size("intermediate_size")
        spec = GatedFfnSpec.hf_mlp(f"{self.prefix(index)}.{name}", size)
        return replace(spec, activation=self.activation)

    def layer(
        self, index: int, attention: MixerSpec, ffn: FfnSpec | None = None, **fields: Any
    ) -> DecoderLayerSpec:
        return DecoderLayerSpec(
            prefix=self.prefix(index),
            attention=attention,
            ffn=ffn or self.ffn(index),
            eps=self.eps,
            norm_kind=self.norm_kind,
            **fields,
        )

    def decoder(
        self, presets: str, layer: Callable[[int], DecoderLayerSpec], **fields: Any
    ) -> Decoder:
        """The model, with any other `fields` of its spec, once no key is left unexplained."""
        config = self.config
        spec = DecoderSpec(
            presets=presets,
            vocab_size=config.size("vocab_size"),
            hidden_size=config.size("hidden_size"),
            layers=tuple(map(layer, range(self.depth))),
            final_norm=self.norm("model.norm"),
            tied_head=config.flag("tie_word_embeddings") and not self._classifies,
            classifier=_classifier(config) if self._classifies else None,
            **fields,
        )
        decoder = Decoder(self._source, spec)
        config.refuse_unknown()
        return decoder


def _classifier(config: Config) -> Classifier:
    padding = config.count("pad_token_id") if "pad_token_id" in config else None
    return Classifier(config.labels(), padding)


def _text_part(config: Config) -> Config:
    """The language model of a config that also describes a vision tower."""
    if "text_config" not in config:
        return config
    text = config.section("text_config")
    shared = "tie_word_embeddings", "eos_token_id", QUANTISATION
    outer = {key: config.values[key] for key in shared if key in config}
    return replace(text, values={"model_type": config.values["model_type"], **text.values, **outer})
