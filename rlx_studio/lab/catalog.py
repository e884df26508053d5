"""The model catalogue: what MODEL can name, and the profile that each model starts from."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol, cast

from rlx_studio.errors import StudioError
from rlx_studio.flow.built_model import BuiltModel
from rlx_studio.flow.model_flow import ModelFlow
from rlx_studio.models.model import Model, Workload
from rlx_studio.models.open import SampleModel, open_model, samples
from rlx_studio.models.readers.pytorch.extra import is_module
from rlx_studio.profile.compile_profile import CompileProfile, load_profile
from rlx_studio.profile.sidecar import sidecar_of

__all__ = ["ModelSource", "SampleModel", "find_model", "samples", "starting_profile"]


class TorchModule(Protocol):
    """A `torch.nn.Module`, to a type checker that may not have torch."""

    training: bool


ModelSource = str | Path | ModelFlow | BuiltModel | TorchModule | None

EXEMPLAR = "exemplar:"


def find_model(
    source: ModelSource,
    random_weights: bool,
    ignore_keys: Sequence[str] = (),
    example_inputs: object = None,
) -> Model:
    if is_module(source) or example_inputs is not None:
        from rlx_studio.models.readers.pytorch.module import open_module

        if random_weights:
            raise StudioError("random weights apply to a folder or a hub id, not to a module")
        return open_module(source, example_inputs)
    if isinstance(source, str) and source.startswith(EXEMPLAR):
        from rlx_studio.compiler.registry import active_registry

        source = active_registry().exemplar(source.removeprefix(EXEMPLAR))
    named = cast(str | Path | ModelFlow | BuiltModel | None, source)
    return open_model(named, random_weights=random_weights, ignore_keys=ignore_keys)


def starting_profile(
    given: CompileProfile | str | Path | None, source: ModelSource, model: Model, workload: Workload
) -> tuple[CompileProfile, str]:
    """The one given, or the sidecar beside the model's weights, or its preset; and its name."""
    if isinstance(given, CompileProfile):
        return given, "custom"
    if given is not None:
        return load_profile(given), Path(given).name
    preset = model.preset(workload)
    if isinstance(source, str | Path) and (
        sidecar := sidecar_of(Path(source).expanduser(), preset)
    ):
        return CompileProfile.from_toml_path(sidecar), sidecar.name
    return model.profile(workload), preset
