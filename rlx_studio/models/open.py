"""`open_model`: resolves a path, a sample's name or a hub id to a `Model`."""

import ast
import re
from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from rlx_studio.errors import StudioError
from rlx_studio.files import FileVersion, bundled, read_text
from rlx_studio.flow.built_model import BuiltModel
from rlx_studio.flow.model_flow import ModelFlow
from rlx_studio.limits import NODES
from rlx_studio.models.families import FAMILIES, open_family
from rlx_studio.models.families.pretrained import ModelFiles, family_key
from rlx_studio.models.files.config import Config
from rlx_studio.models.files.hub_id import HubId
from rlx_studio.models.files.json_text import parse_json
from rlx_studio.models.files.repository import CONFIG, Folder, Hub
from rlx_studio.models.model import Model
from rlx_studio.models.readers.flow import open_flow
from rlx_studio.models.sanitise import short

DEFAULT_SAMPLE = "tiny-llama"

_READERS = {".gguf": "gguf", ".onnx": "onnx", ".py": "script"}
"""By a file's suffix, the module of `readers` whose `open_file` reads it."""

_WEIGHT_FILE = re.compile(r"\.(safetensors|bin|pt|pth|ckpt|h5|msgpack|gguf|onnx)(\.index\.json)?$")
_NEVER_A_HUB_ID = re.compile(rf"{_WEIGHT_FILE.pattern}|\.(json|py)$")
_GGUF_PART = re.compile(r"(.+)-\d{5}-of-(\d{5})\.gguf")
_HUB_EXPORT = "onnx/model.onnx"
_SAFETENSORS = ("model.safetensors", "model.safetensors.index.json")
_SCRIPT_FUNCTION = re.compile(r"(.+\.py):(\w+)")


class SampleModel(NamedTuple):
    name: str
    description: str


def samples() -> list[SampleModel]:
    """The bundled models, the default first."""
    found = [SampleModel(name, _description(file)) for name, file in _sample_files().items()]
    return sorted(found, key=lambda sample: (sample.name != DEFAULT_SAMPLE, sample.name))


def open_model(
    source: str | Path | ModelFlow | BuiltModel | None = None,
    *,
    random_weights: bool = False,
    ignore_keys: Sequence[str] = (),
) -> Model:
    """Open a flow, a path, a bundled sample or a hub id; a name is tried in that order.

    With `random_weights`, a folder or a hub id is opened from its config alone. `ignore_keys` are
    config keys that its family does not know, and that the user holds to be harmless.
    """
    model = _open(source, random_weights, ignore_keys)
    model.name = short(model.name)
    return model


def _open(
    source: str | Path | ModelFlow | BuiltModel | None,
    random_weights: bool,
    ignore_keys: Sequence[str],
) -> Model:
    if isinstance(source, ModelFlow | BuiltModel):
        return open_flow(source)
    try:
        found = _file(_sample_files()[DEFAULT_SAMPLE]) if source is None else _find(source)
    except OSError as error:
        raise StudioError(f"cannot open {source}: {error.strerror}") from error
    if isinstance(found, Model):
        if random_weights and not found.random_weights:
            raise StudioError(f"random weights apply to a folder or a hub id, not to {source}")
        return found
    found.config.ignore(*(key.strip().lower() for key in ignore_keys))
    if random_weights:
        found = replace(found, has_weights=False)
    elif isinstance(found.repository, Hub) and _is_export_alone(found.repository):
        return _hub_file(found.repository, _HUB_EXPORT)
    elif isinstance(found.repository, Folder) and (export := _lone_export(found.repository.path)):
        return _read("onnx", export)
    return _open_checkpoint(found)


def _open_checkpoint(source: ModelFiles) -> Model:
    """By its family's recipe if it has one, and otherwise through PyTorch."""
    try:
        source.config.choice(family_key(source.config), FAMILIES)
    except StudioError as no_recipe:
        from rlx_studio.models.readers.pytorch.checkpoint import CheckpointExports
        from rlx_studio.models.readers.pytorch.model import ExportedCheckpoint

        return ExportedCheckpoint(CheckpointExports(source, no_recipe))
    return open_family(source)


def _find(source: str | Path) -> ModelFiles | Model:
    if source == "":
        raise StudioError("the model's name is empty")
    path = Path(source).expanduser()
    if path.is_dir():
        return _folder(path)
    if path.exists():
        return _file(path)
    if named := _SCRIPT_FUNCTION.fullmatch(str(path)):
        if not Path(named[1]).is_file():
            raise StudioError(f"no such file: {named[1]}")
        return _read("script", Path(named[1]), named[2])
    if isinstance(source, Path):
        raise StudioError(f"no such file or folder: {source}")
    if source in _sample_files():
        return _file(_sample_files()[source])
    if (hub_id := HubId.parse(source)) and not Path(path.parts[0]).exists():
        repo_id, revision, inner = hub_id
        if inner.endswith((".gguf", ".onnx")):
            return _hub_file(Hub.open(repo_id, inner, revision), inner)
        if not _NEVER_A_HUB_ID.search(inner or repo_id):
            return _hub(hub_id)
    if nearest := get_close_matches(source.lower(), _sample_files(), n=1):
        raise StudioError(f"no such file, folder or sample: {source}; did you mean {nearest[0]!r}?")
    hint = " (a hub id is written owner/name)" if re.fullmatch(r"[\w-]+", source) else ""
    raise StudioError(f"no such file or folder: {source}{hint}")


def _folder(path: Path) -> ModelFiles | Model:
    if not (path / CONFIG).is_file():
        if export := _lone_export(path):
            return _file(export)
        raise StudioError(f"{path} has no {CONFIG}")
    folder = Folder(path.resolve())
    files = (FileVersion.of(path / CONFIG),)
    # Weights that cannot be read must fail, and never give way to random ones.
    has_weights = any(_WEIGHT_FILE.search(file.name) for file in path.iterdir())
    return ModelFiles(
        folder.path.name, Config.read(path / CONFIG), folder, has_weights, files=files
    )


def _file(file: Path) -> ModelFiles | Model:
    if reader := _READERS.get(file.suffix.lower()):
        return _read(reader, file)
    if file.suffix.lower() != ".json" or _WEIGHT_FILE.search(file.name):
        kinds = ", ".join(_READERS)
        raise StudioError(f"cannot open {file}: name a model's folder, or a {kinds} or .json file")
    files, text = (FileVersion.of(file),), read_text(file)
    NODES.check(text.count('"inputs"'), file)  # A graph has one in each node; parsing takes longer.
    document = parse_json(text, file)
    if isinstance(document, dict) and document.keys() & {"nodes", "mir"}:
        model = _read("rlx_json", file, document)
        model.files = files
        return model
    config = Config.of(document, str(file), text)
    name = file.absolute().parent.name if file.name == CONFIG else file.stem
    return ModelFiles(name, config, files=files)


def _read(reader: str, file: Path, *options: object) -> Model:
    """Readers are imported late, since each brings a library that is slow to load."""
    model: Model = import_module(f"{__package__}.readers.{reader}").open_file(file, *options)
    return model


def _hub(hub_id: HubId) -> ModelFiles:
    repo_id, revision, path = hub_id
    subfolder = f"{path}/" if path else ""
    hub = replace(Hub.open(repo_id, subfolder + CONFIG, revision), subfolder=subfolder)
    config = Config.read(_required(hub, CONFIG), origin=f"{hub}/{CONFIG}")
    return ModelFiles(repo_id.rpartition("/")[2], config, hub, has_weights=True)


def _hub_file(hub: Hub, name: str) -> Model:
    """All the parts of a split GGUF file are fetched, whichever of them is named."""
    names = [name]
    if split := _GGUF_PART.fullmatch(name):
        stem, count = split.groups()
        names += (f"{stem}-{part + 1:05}-of-{count}.gguf" for part in range(int(count)))
    file, *_ = (_required(hub, each) for each in dict.fromkeys(names))
    return _read("onnx", file, hub) if file.suffix == ".onnx" else _read("gguf", file)


def _required(hub: Hub, name: str) -> Path:
    if (file := hub.fetch(name)) is None:
        raise StudioError(f"{hub} has no {name}")
    return file


def _is_export_alone(hub: Hub) -> bool:
    """Whether the hub has an ONNX export of the model, and no safetensors."""
    if any(check(name) for check in (hub.find, hub.offers) for name in _SAFETENSORS):
        return False
    return bool(hub.find(_HUB_EXPORT)) or hub.offers(_HUB_EXPORT)


def _lone_export(folder: Path) -> Path | None:
    """A folder's ONNX export, if it has no safetensors."""
    exports = filter(Path.is_file, (folder / "model.onnx", folder / _HUB_EXPORT))
    return None if any((folder / x).exists() for x in _SAFETENSORS) else next(exports, None)


def _sample_files() -> dict[str, Path]:
    folder = bundled("sample_models")
    configs = {file.parent.name: file for file in folder.glob(f"*/{CONFIG}")}
    return configs | {file.stem: file for file in folder.glob("[!_]*.py")}


def _description(sample: Path) -> str:
    if sample.name == CONFIG:
        return str(Config.read(sample).values["description"])
    docstring = ast.get_docstring(ast.parse(read_text(sample))) or ""
    return " ".join(docstring.partition("\n\n")[0].split())
