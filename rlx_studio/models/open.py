"""From what the user names to a `Model`."""

import re
from collections.abc import Callable
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple

from rlx_studio.errors import StudioError
from rlx_studio.files import bundled
from rlx_studio.flow.model_flow import ModelFlow
from rlx_studio.models.config import Config
from rlx_studio.models.families.bert import Bert
from rlx_studio.models.families.decoders.llama import llama
from rlx_studio.models.fixed import FixedModel
from rlx_studio.models.model import Model
from rlx_studio.models.pretrained import Source
from rlx_studio.models.repository import CONFIG, Folder, Hub

DEFAULT_SAMPLE = "tiny-llama"

FAMILIES: dict[str, Callable[[Source], Model]] = {"llama": llama, "bert": Bert}
"""By the `model_type` of a config."""

_WEIGHT_FILE = re.compile(r"\.(safetensors|bin|pt|pth|ckpt|h5|msgpack|gguf|onnx)(\.index\.json)?$")
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*(?<!\.json)(?<!\.py)")


class Sample(NamedTuple):
    name: str
    description: str


def samples() -> list[Sample]:
    """The bundled models, the default first."""
    found = [
        Sample(name, Config.read(file).values["description"])
        for name, file in _sample_configs().items()
    ]
    return sorted(found, key=lambda sample: (sample.name != DEFAULT_SAMPLE, sample.name))


def open_model(source: str | Path | ModelFlow | None = None) -> Model:
    """Open a flow, a path, a bundled sample or a hub id; a name is tried in that order."""
    if isinstance(source, ModelFlow):
        return FixedModel(source.build(), family="flow")
    try:
        found = _sample(DEFAULT_SAMPLE) if source is None else _find(source)
    except OSError as error:
        raise StudioError(f"cannot open {source}: {error.strerror}") from error
    return found.config.choice("model_type", FAMILIES)(found)


def _find(source: str | Path) -> Source:
    if source == "":
        raise StudioError("the model's name is empty")
    path = Path(source).expanduser()
    if path.is_dir():
        return _folder(path)
    if path.exists():
        return _config_alone(path)
    if isinstance(source, Path):
        raise StudioError(f"no such file or folder: {source}")
    if source in _sample_configs():
        return _sample(source)
    if _HUB_ID.fullmatch(source) and not _WEIGHT_FILE.search(source) and not path.parent.exists():
        return _hub(source)
    if nearest := get_close_matches(source.lower(), _sample_configs(), n=1):
        raise StudioError(f"no such file, folder or sample: {source}; did you mean {nearest[0]!r}?")
    hint = " (a hub id is written owner/name)" if re.fullmatch(r"[\w-]+", source) else ""
    raise StudioError(f"no such file or folder: {source}{hint}")


def _folder(path: Path) -> Source:
    if not (path / CONFIG).exists():
        raise StudioError(f"{path} has no {CONFIG}")
    folder = Folder.open(path)
    # Weights that cannot be read must fail, and never give way to random ones.
    has_weights = any(_WEIGHT_FILE.search(file.name) for file in path.iterdir())
    return Source(folder.path.name, Config.read(path / CONFIG), folder, has_weights)


def _config_alone(file: Path) -> Source:
    if file.suffix.lower() != ".json" or _WEIGHT_FILE.search(file.name):
        raise StudioError(f"cannot open {file}: name a model's folder, or its {CONFIG}")
    name = file.absolute().parent.name if file.name == CONFIG else file.stem
    return Source(name, Config.read(file))


def _hub(repo_id: str) -> Source:
    hub = Hub.open(repo_id)
    file = hub.fetch(CONFIG)
    assert file, "opening has just fetched it"
    config = Config.read(file, origin=f"{repo_id}/{CONFIG}")
    return Source(repo_id.rpartition("/")[2], config, hub, has_weights=True)


def _sample(name: str) -> Source:
    return Source(name, Config.read(_sample_configs()[name]))


def _sample_configs() -> dict[str, Path]:
    return {file.parent.name: file for file in bundled("sample_models").glob(f"*/{CONFIG}")}
