"""Config fields that several families share."""

from collections.abc import Sequence
from dataclasses import dataclass

from rlx_studio.flow.encoder.specs import Grid
from rlx_studio.limits import LAYERS, SIZE
from rlx_studio.models.files.config import ACTIVATIONS, Config


@dataclass(frozen=True)
class Geometry:
    """A transformer's sizes."""

    hidden: int
    heads: int
    layers: int
    eps: float
    activation: str

    @property
    def head_dim(self) -> int:
        return self.hidden // self.heads


def geometry(
    config: Config,
    *,
    eps: float,
    hidden: int = 768,
    heads: int = 12,
    layers: int = 12,
    activation: str = "gelu",
) -> Geometry:
    """The keywords are the family's defaults, which a nested config often leaves out."""
    heads = config.size("num_attention_heads", heads)
    return Geometry(
        divisible(config, "hidden_size", hidden, heads, f"it must split into {heads} heads"),
        heads,
        config.size("num_hidden_layers", layers, most=LAYERS.most),
        config.number("layer_norm_eps", eps),
        config.choice("hidden_act", ACTIVATIONS, activation),
    )


def require_encoder(config: Config) -> None:
    """The keys that older releases of `transformers` wrote into every config."""
    config.require(is_decoder=False, add_cross_attention=False)
    config.ignore("tie_word_embeddings")


def divisible(config: Config, key: str, default: int, by: int, reason: str) -> int:
    if (value := config.size(key, default)) % by:
        raise config.refusal(key, reason)
    return value


def sizes(
    config: Config, key: str, default: Sequence[int], *, count: int | None = None, least: int = 1
) -> list[int]:
    values = config.items(key, int) if key in config else list(default)
    in_range = all(least <= value <= SIZE.most for value in values)
    if not values or not in_range or count not in (None, len(values)):
        reason = f"it must list {count or 'some'} numbers from {least} to {SIZE.most}"
        raise config.refusal(key, reason)
    return values


def indices(config: Config, key: str, default: Sequence[int]) -> Sequence[int]:
    return config.items(key, int) if key in config else default


def depths(config: Config, key: str, default: Sequence[int]) -> list[int]:
    """How many layers each stage has."""
    if sum(values := sizes(config, key, default)) > LAYERS.most:
        raise config.refusal(key, f"a model has at most {LAYERS.most} layers")
    return values


def pair(config: Config, key: str, default: int, *, least: int = 1) -> Grid:
    """A height and a width, which may be written as one number."""
    values = sizes(config, key, [default], least=least)
    if len(values) > 2:
        raise config.refusal(key, "it must be a number, or a height and a width")
    return values[0], values[-1]


def vision_config(config: Config, *parts: str) -> Config:
    """An image encoder's own config. One whose `model_type` is not among `parts` nests it."""
    if config.values["model_type"] in parts:
        return config
    if "detector_config" in config:
        config = config.section("detector_config")
    return config.section("vision_config")


def labels(config: Config, stem: str) -> int | None:
    """How many classes an image classifier tells apart; None for a bare encoder."""
    bare, classifier = f"{stem}Model", f"{stem}ForImageClassification"
    names = config.names("architectures")
    if not set(names) <= {bare.lower(), classifier.lower()}:
        raise config.refusal("architectures", f"Studio runs {bare} and {classifier}")
    config.ignore("out_features", "out_indices", "stage_names")  # For use as a backbone.
    return config.labels() if classifier.lower() in names else None


def rope_theta(config: Config, kind: str, old_key: str, default: float) -> float:
    """The base of a RoPE that must be of this kind, and unscaled."""
    config.require(rope_scaling=None)
    rope = config.section("rope_parameters")
    rope.require(rope_type=kind)
    return rope.number("rope_theta", config.number(old_key, default))
