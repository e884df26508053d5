"""The inputs of a checkpoint's module, with the axes that a user may set."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from rlx_studio.ir.types import Dims
from rlx_studio.models.model import DEFAULT_TOKENS

BATCH, TOKENS = "batch_size", "sequence_length"

_IMAGE_SIDE = 224
_SAMPLES = 16000


class Port(NamedTuple):
    dtype: str
    shape: Sequence[int]
    """By default."""
    axes: Sequence[str]
    """The name of each axis, or an empty one where the model fixes its length."""
    required: bool = True
    usual: bool = True
    """Whether a step has it without being given it."""

    def sized(self, lengths: Mapping[str, int]) -> Dims:
        axes = zip(self.axes, self.shape, strict=True)
        return tuple(lengths.get(axis, length) if axis else length for axis, length in axes)


def image_port(shape: Sequence[int], any_size: bool) -> Port:
    sides = ("height", "width") if any_size else ("", "")
    return Port("float32", [1, *shape], [BATCH, "", *sides])


def transformers_ports(module: Any, takes_a_target: bool) -> dict[str, Port]:
    config, main = module.config, module.main_input_name
    positions = getattr(config.get_text_config(), "max_position_embeddings", None)
    tokens = Port("int64", [1, min(DEFAULT_TOKENS, positions or DEFAULT_TOKENS)], [BATCH, TOKENS])
    source = getattr(config, "vision_config", None) or getattr(config, "encoder", config)
    ports = {}
    if main == "input_ids":
        ports[main], ports["attention_mask"] = tokens, tokens._replace(required=False)
        ports["token_type_ids"] = _rare(tokens)
    if main == "input_values":
        ports[main] = Port("float32", [1, _SAMPLES], [BATCH, "num_samples"])
        ports["attention_mask"] = _rare(ports[main])
    if main == "input_features" and hasattr(source, "max_source_positions"):
        spectrum = [1, source.num_mel_bins, 2 * source.max_source_positions]
        ports[main] = Port("float32", spectrum, [BATCH, "", ""])
    if main == "pixel_values" or hasattr(module, "visual_projection"):
        size = getattr(source, "image_size", _IMAGE_SIDE)
        sides = [size, size] if isinstance(size, int) else list(size)
        channels = getattr(source, "num_channels", 3)
        image = image_port([channels, *sides], any_size=not hasattr(source, "patch_size"))
        if "input_ids" in ports:  # Texts and images are compared each with each.
            image = image._replace(axes=["image_batch_size", *image.axes[1:]])
        ports["pixel_values"] = image
        ports["pixel_mask"] = _rare(Port("int64", [1, *sides], [BATCH, *image.axes[2:]]))
    if main not in ports:
        raise ValueError(f"Studio has no example of its input {main!r}; give one from a script")
    if takes_a_target:
        target = tokens._replace(axes=[BATCH, f"decoder_{TOKENS}"])
        ports["decoder_input_ids"], ports["decoder_attention_mask"] = target, _rare(target)
    takes = set(inspect.signature(module.forward).parameters)
    if "kwargs" in takes:  # Tokenizers give these even to a model that ignores them.
        takes.add("token_type_ids")
    return {name: port for name, port in ports.items() if name in takes}


def _rare(like: Port) -> Port:
    """Integers of the same shape, which a run seldom gives."""
    return like._replace(dtype="int64", required=False, usual=False)
