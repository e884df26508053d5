"""RoPE frequencies and their scaling, from a config's older or newer keys."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from rlx_studio.flow.decoder.specs import RopeSpec
from rlx_studio.ir.types import Array
from rlx_studio.models.files.config import Config

_ORIGINAL = "original_max_position_embeddings"


def rope_section(config: Config) -> Config:
    """Older configs have `rope_theta` and `rope_scaling`; newer ones, `rope_parameters`."""
    if not config.values.get("rope_scaling"):
        return config.section("rope_parameters")
    config.ignore("rope_parameters")
    return config.section("rope_scaling")


def read_rope(
    config: Config,
    head_dim: int,
    rope: Config | None = None,
    *,
    base_key: str = "rope_theta",
    partial: bool = False,
) -> RopeSpec:
    """What `rope`, by default the config's `rope_section`, describes. The config fills its gaps.

    Only a family that is `partial` may turn less than a whole head.
    """
    rope = rope or rope_section(config)
    newer = Config(config.values, config.origin, config.path, config.text).section(
        "rope_parameters"
    )
    config.ignore(base_key, "partial_rotary_factor", _ORIGINAL)
    holders = ((rope, "rope_theta"), (config, base_key), (newer, "rope_theta"))
    base = next((x.number(key) for x, key in holders if key in x), 10_000.0)

    holder = rope if "partial_rotary_factor" in rope else config
    if not partial:
        holder.require(partial_rotary_factor=1)
    width = int(head_dim * holder.number("partial_rotary_factor", 1))
    if width % 2 or not 0 < width <= head_dim:
        reason = f"RoPE must turn whole pairs of a head's {head_dim} values"
        raise holder.refusal("partial_rotary_factor", reason)

    rope.ignore("type")
    kind = "type" if "type" in rope and "rope_type" not in rope else "rope_type"
    scaled = rope.choice(kind, _SCALINGS, default=None if "factor" in rope else "default")
    return scaled(_Unscaled(base, base ** -(np.arange(0, width, 2) / width), rope, config))


def yarn_gain(factor: float, weight: float = 1.0) -> float:
    """How much YaRN sharpens attention, to make up for a context `factor` times as long."""
    return 1 + 0.1 * weight * math.log(max(factor, 1))


@dataclass(frozen=True)
class _Unscaled:
    base: float
    frequencies: Array
    rope: Config
    config: Config

    def spec(self, frequencies: Array, gain: float = 1.0) -> RopeSpec:
        return RopeSpec(base=self.base, frequencies=tuple(frequencies.tolist()), gain=gain)

    def slowed(self, share: Array) -> Array:
        """A pair with a share of 1 turns `factor` times more slowly; one with 0, as it did."""
        return np.asarray(self.frequencies * (1 - share + share / self.factor))

    @property
    def original(self) -> int:
        """The context that the model was first trained on."""
        self.rope.ignore(_ORIGINAL)
        holder = next((x for x in (self.config, self.rope) if _ORIGINAL in x), None)
        return holder.size(_ORIGINAL) if holder else self.config.size("max_position_embeddings")

    @property
    def factor(self) -> float:
        if "factor" in self.rope:
            return self.rope.number("factor")
        return self.config.size("max_position_embeddings") / self.original


def _default(plain: _Unscaled) -> RopeSpec:
    return plain.spec(plain.frequencies)


def _linear(plain: _Unscaled) -> RopeSpec:
    return plain.spec(plain.frequencies / plain.rope.number("factor"))


def _llama3(plain: _Unscaled) -> RopeSpec:
    """Slow down the pairs that turned only a few times in the original context; blend between."""
    few, many = plain.rope.number("low_freq_factor"), plain.rope.number("high_freq_factor")
    if many < few:
        raise plain.rope.refusal("high_freq_factor", "it must be at least low_freq_factor")
    turns = plain.frequencies * plain.original / (2 * math.pi)
    return plain.spec(plain.slowed(np.interp(turns, (few, many), (1.0, 0.0))))


def _yarn(plain: _Unscaled) -> RopeSpec:
    """As `_llama3`, but the blend is linear in a pair's index, and the tables have a gain."""
    rope, pairs = plain.rope, len(plain.frequencies)
    if plain.base <= 1:
        raise rope.refusal("rope_theta", "YaRN needs a base above 1")

    def pair_that_makes(turns: float) -> float:
        return pairs * math.log(plain.original / (2 * math.pi * turns), plain.base)

    first = pair_that_makes(rope.number("beta_fast", 32))
    last = pair_that_makes(rope.number("beta_slow", 1))
    if rope.flag("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, 2 * pairs - 1)
    share = np.clip((np.arange(pairs) - first) / (last - first or 1e-3), 0, 1)

    if rope.number("attn_factor", 1) != 1:
        unread = "transformers does not read it, and neither does Studio, though some runtimes do"
        warnings.warn(str(rope.refusal("attn_factor", unread)), stacklevel=2)
    gain = yarn_gain(plain.factor)
    own, common = (rope.number(key, 0, zero=True) for key in ("mscale", "mscale_all_dim"))
    if own and common:
        gain = yarn_gain(plain.factor, own) / yarn_gain(plain.factor, common)
    return plain.spec(plain.slowed(share), rope.number("attention_factor", gain))


def _longrope(plain: _Unscaled) -> RopeSpec:
    """Each pair has one divisor for steps within the original context, and one for those beyond."""
    rope, pairs = plain.rope, len(plain.frequencies)
    short, long = (rope.numbers(key, pairs) for key in ("short_factor", "long_factor"))
    gain = math.sqrt(1 + math.log(max(plain.factor, 1), max(plain.original, 2)))
    spec = plain.spec(plain.frequencies / short, rope.number("attention_factor", gain))
    if long == short:
        return spec
    slower = tuple((plain.frequencies / long).tolist())
    return replace(spec, long_frequencies=slower, short_context=plain.original)


_SCALINGS: dict[str, Callable[[_Unscaled], RopeSpec]] = {
    "default": _default,
    "linear": _linear,
    "llama3": _llama3,
    "yarn": _yarn,
    "longrope": _longrope,
    "su": _longrope,
}
