"""One module a family: how its config.json describes a model."""

from collections.abc import Callable

from rlx_studio.models.families import decoders, encoders
from rlx_studio.models.model import Model
from rlx_studio.models.pretrained import Source, family_key

FAMILIES: dict[str, Callable[[Source], Model]] = {**decoders.FAMILIES, **encoders.FAMILIES}


def open_family(source: Source) -> Model:
    """The model of whichever family its config names."""
    return source.config.choice(family_key(source.config), FAMILIES)(source)
