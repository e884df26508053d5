"""The decoder families, by the `model_type` of their configs."""

from collections.abc import Callable

from rlx_studio.models.decoder import Decoder
from rlx_studio.models.families.decoders.llama import llama
from rlx_studio.models.pretrained import Source

FAMILIES: dict[str, Callable[[Source], Decoder]] = {"llama": llama}
