"""Exporting a module to ONNX with torch's exporter, for one set of input shapes."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx_ir
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind, TensorArgument
from torch.utils import _pytree as pytree

from rlx_studio.files import write_whole
from rlx_studio.ir.types import Array
from rlx_studio.models.readers.pytorch.extra import step

_MAX_INLINE_BYTES = 1024


def trace(
    name: str, module: torch.nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> ExportedProgram:
    """As in `eval` mode. The module is left in the mode that it had."""
    modes = {part: part.training for part in module.modules()}
    try:
        with step(f"tracing {name}"), torch.no_grad():
            return torch.export.export(module.eval(), tuple(args), dict(kwargs), strict=False)
    finally:
        for part, training in modes.items():
            part.training = training


def fingerprint(program: ExportedProgram) -> list[object]:
    """All that its ONNX file depends on: its code, its modules' names and its weights."""
    tensors = (program.state_dict | program.constants).values()
    return [
        str(program),
        _output_names(program),
        [node.meta.get("nn_module_stack") for node in program.graph.nodes],
        [hashlib.sha256(x.cpu().reshape(-1).view(torch.uint8).numpy()).digest() for x in tensors],
    ]


def traced_inputs(program: ExportedProgram) -> dict[str, Array]:
    """The tensors that it was traced on, by their names in its ONNX file."""
    leaves = program.call_spec.in_spec.flatten_up_to(program.example_inputs)
    return {
        name: (x.float() if x.is_floating_point() else x).numpy(force=True).copy()
        for name, x in zip(program.graph_signature.user_inputs, leaves, strict=True)
        if torch.is_tensor(x)
    }


def weights_read(program: ExportedProgram) -> set[str]:
    signature = program.graph_signature
    names = {**signature.inputs_to_parameters, **signature.inputs_to_buffers}
    return {names[node.name] for node in program.graph.nodes if node.name in names and node.users}


def save_onnx(name: str, program: ExportedProgram, file: Path) -> None:
    """Each weight goes beside the file under its hash, so exports of other shapes share it."""
    with step(f"exporting {name} to ONNX"):
        names = _output_names(program)
        model = torch.onnx.export(program, dynamo=True, output_names=names, verbose=False).model
        file.parent.mkdir(parents=True, exist_ok=True)
        for value in model.graph.initializers.values():
            if (tensor := value.const_value).nbytes > _MAX_INLINE_BYTES:
                data = tensor.tobytes()
                stored = file.with_name(hashlib.sha256(data).hexdigest())
                if not stored.exists():
                    write_whole(stored, data)
                value.const_value = onnx_ir.ExternalTensor(
                    stored.name, 0, len(data), tensor.dtype, shape=tensor.shape, name=value.name
                )
        write_whole(file, onnx_ir.to_proto(model).SerializeToString())


def _output_names(program: ExportedProgram) -> list[str]:
    """A tensor in a dictionary is named by its keys. Others are `output`, or `output_0` and on."""
    results = [x for x in program.graph_signature.output_specs if x.kind is OutputKind.USER_OUTPUT]
    structure = pytree.tree_unflatten(range(len(results)), program.call_spec.out_spec)
    names = []
    for path, place in pytree.tree_leaves_with_path(structure):
        if isinstance(results[place].arg, TensorArgument):
            keys = [str(key).strip("[].'") for key in path]
            names.append("_".join(keys if keys and not keys[0].isdigit() else ["output", *keys]))
    return names
