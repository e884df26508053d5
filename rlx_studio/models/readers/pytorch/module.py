"""A PyTorch module and its example inputs, as a `Model`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rlx_studio.errors import StudioError
from rlx_studio.ir.types import Array
from rlx_studio.models.model import Model, Workload
from rlx_studio.models.readers.onnx.model import OnnxModel
from rlx_studio.models.readers.onnx.storage import OnnxFile
from rlx_studio.models.readers.pytorch.cache import digest, export_folder
from rlx_studio.models.readers.pytorch.extra import is_module, require_extra


class ExportedModule(OnnxModel):
    """It is timed and checked on the inputs that it was exported with."""

    family = "pytorch"

    def __init__(self, file: Path, name: str, examples: Mapping[str, Array]) -> None:
        super().__init__(OnnxFile(file), name)
        self._examples = examples

    def example_inputs(self, workload: Workload) -> dict[str, Array]:
        seeded = super().example_inputs(workload)
        return {name: self._examples[name].astype(x.dtype) for name, x in seeded.items()}


def open_module(module: Any, inputs: object) -> Model:
    """`inputs` is a tensor, a tuple of positional arguments, or a dictionary of keyword ones.

    The module is traced each time, since its code may have changed. Only the conversion is cached.
    """
    name = type(module).__name__
    if not is_module(module):
        raise StudioError(f"example_inputs apply to a PyTorch module, not to a {name}")
    if inputs is None:
        raise StudioError(f"{name} is a PyTorch module, so it needs example_inputs")
    require_extra("a PyTorch module")
    from rlx_studio.models.readers.pytorch import export

    if isinstance(inputs, Mapping):
        program = export.trace(name, module, (), inputs)
    else:
        args = inputs if isinstance(inputs, tuple | list) else (inputs,)
        program = export.trace(name, module, args, {})
    *code, weights = export.fingerprint(program)
    file = export_folder(weights) / f"{digest(code)}.onnx"
    if not file.exists():
        export.save_onnx(name, program, file)
    return ExportedModule(file, name, export.traced_inputs(program))
