"""The families that keep no cache, by the `model_type` of their configs."""

from collections.abc import Callable

from rlx_studio.models.families.encoders.bert import Bert
from rlx_studio.models.model import Model
from rlx_studio.models.pretrained import Source

FAMILIES: dict[str, Callable[[Source], Model]] = {"bert": Bert}
