"""One module a family: how its config.json describes a model."""

from collections.abc import Callable
from dataclasses import replace

from rlx_studio.models.families import decoders, encoders
from rlx_studio.models.model import Model
from rlx_studio.models.pretrained import Source, family_key

FAMILIES: dict[str, Callable[[Source], Model]] = {**decoders.FAMILIES, **encoders.FAMILIES}


def open_family(source: Source) -> Model:
    """The model of whichever family its config names."""
    config, key = source.config, family_key(source.config)
    family = config.choice(key, {name: name for name in FAMILIES})
    return FAMILIES[family](
        replace(source, config=replace(config, values={**config.values, key: family}))
    )
