"""Model families: the architectures that Studio builds from a config.json."""

from collections.abc import Callable
from dataclasses import replace

from rlx_studio.models.families import decoders, encoders
from rlx_studio.models.families.pretrained import ModelFiles, family_key
from rlx_studio.models.model import Model

FAMILIES: dict[str, Callable[[ModelFiles], Model]] = {**decoders.FAMILIES, **encoders.FAMILIES}


def open_family(source: ModelFiles) -> Model:
    """The model of whichever family its config names."""
    config, key = source.config, family_key(source.config)
    family = config.choice(key, {name: name for name in FAMILIES})
    return FAMILIES[family](
        replace(source, config=replace(config, values={**config.values, key: family}))
    )
