"""How fast RoPE turns each pair of a head, from either spelling of a config."""

import math
from collections.abc import Callable

import numpy as np

from rlx_studio.ir.types import Array
from rlx_studio.models.config import Config


def rope_frequencies(config: Config, head_dim: int) -> tuple[float, ...]:
    """Older configs have `rope_theta` and `rope_scaling`; newer ones, `rope_parameters`."""
    rope = config.section(
        "rope_scaling" if config.values.get("rope_scaling") else "rope_parameters"
    )
    for level in (config, rope):
        level.require(partial_rotary_factor=1, rope_interleaved=False)
    holders = (rope, config, config.section("rope_parameters"))
    base = next((x.number("rope_theta") for x in holders if "rope_theta" in x), 10_000.0)
    kind = "type" if "type" in rope and "rope_type" not in rope else "rope_type"
    scale = rope.choice(kind, _SCALINGS, default=None if "factor" in rope else "default")
    return tuple(scale(base ** -(np.arange(0, head_dim, 2) / head_dim), rope).tolist())


def _unscaled(frequencies: Array, rope: Config) -> Array:
    return frequencies


def _linear(frequencies: Array, rope: Config) -> Array:
    return frequencies / rope.number("factor")


def _llama3(frequencies: Array, rope: Config) -> Array:
    """Slow down the pairs that turned only a few times in the original context; blend between."""
    few, many = rope.number("low_freq_factor"), rope.number("high_freq_factor")
    if many < few:
        raise rope.refusal("high_freq_factor", "it must be at least low_freq_factor")
    turns = frequencies * rope.size("original_max_position_embeddings") / (2 * math.pi)
    kept = np.interp(turns, (few, many), (0.0, 1.0))
    return np.asarray(kept * frequencies + (1 - kept) * _linear(frequencies, rope))


_SCALINGS: dict[str, Callable[[Array, Config], Array]] = {
    "default": _unscaled,
    "linear": _linear,
    "llama3": _llama3,
}
