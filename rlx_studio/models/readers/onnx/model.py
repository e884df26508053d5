"""An ONNX file as a `Model`: one graph for each set of input shapes."""

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache

import numpy as np
import onnx

from rlx_studio.errors import StudioError
from rlx_studio.ir.graph import Graph
from rlx_studio.ir.leaves import Param
from rlx_studio.ir.types import Array, DType, Type
from rlx_studio.models.inputs import conform, require_names
from rlx_studio.models.model import DEFAULT_TOKENS, Model, Phase, Workload
from rlx_studio.models.readers import integers
from rlx_studio.models.readers.onnx.definitions import OLDEST_OPSET, is_outdated, opset_of
from rlx_studio.models.readers.onnx.op_support import OpSupport
from rlx_studio.models.readers.onnx.signature import Argument, OnnxWorkload, Port, roles
from rlx_studio.models.readers.onnx.storage import External, OnnxFile
from rlx_studio.models.readers.onnx.tensors import numpy_type
from rlx_studio.models.readers.onnx.translation import translate

_DEFAULT_LENGTHS = [DEFAULT_TOKENS >> halvings for halvings in range(5)]
_IMAGE_SIDE, _IMAGE_CHANNELS = 224, 3


class OnnxModel(Model):
    family = "onnx"
    random_weights = False

    def __init__(self, file: OnnxFile, name: str) -> None:
        self.name = name
        self._file, self.files = file, file.versions.values()
        graph, title = file.model.graph, file.path.name
        stored = {tensor.name for tensor in graph.initializer}
        inputs = [info for info in graph.input if info.name not in stored]
        survey = OpSupport(graph, (info.name for info in inputs))
        if survey.unsupported:
            counts = sorted(survey.unsupported.items())
            listed = ", ".join(f"{op} ({n} nodes)" if n > 1 else op for op, n in counts)
            raise StudioError(f"{title}: Studio does not support these ops: {listed}")
        opset = opset_of(file.model)
        if any(is_outdated(node, opset) for node in graph.node):
            raise StudioError(
                f"{title} has opset {opset}, but Studio needs {OLDEST_OPSET} or later"
            )
        self._shaping = survey.shaping
        self._ports = {info.name: self._port(info) for info in inputs}
        self._roles = roles(self._ports.values())
        self._translated = lru_cache(8)(self._build)

    def _workload(
        self, phase: str | None, batch: int, seq: int | None, past: int | None
    ) -> Workload:
        counted = {role for axes in self._roles.values() for role in axes}
        for asked, axes, what in (
            (batch != 1, {"batch"}, "batch axis"),
            (seq is not None, {"seq", "side"}, "sequence or image axis"),
            (phase == "decode" or bool(past), {"past"}, "axis for past tokens"),
        ):
            if asked and not axes & counted:
                raise StudioError(f"{self.name} has no symbolic {what}, so it cannot be set")
        if phase == "decode":
            return self._sized("decode", batch, seq or 1, DEFAULT_TOKENS if past is None else past)
        if seq is not None or not counted & {"seq"}:
            return self._sized("prefill", batch, seq, past or 0)
        # A file does not say how many positions it has, so the default is the longest that fits.
        options = [self._sized("prefill", batch, None, past or 0, x) for x in _DEFAULT_LENGTHS]
        return next(filter(self._builds, options), options[0])

    def _graph(self, workload: Workload) -> Graph:
        assert isinstance(workload, OnnxWorkload), "it comes from `workload` or `bind`"
        return self._translated(workload.arguments, workload.guarded)

    def preset(self, workload: Workload) -> str:
        return "default"

    def bind(self, inputs: Mapping[str, Array]) -> tuple[Workload, dict[str, Array]]:
        require_names(inputs, required=self._ports)
        arguments, arrays = [], {}
        for name, port in self._ports.items():
            array = np.asarray(inputs[name])
            port.check(array.shape)
            if name in self._shaping or not array.size:
                arguments.append(Argument(name, array.shape, _values(port, array)))
            else:
                arguments.append(Argument(name, array.shape))
                arrays[name] = array
        workload = OnnxWorkload("prefill", 1, 1, arguments=tuple(arguments), guarded=True)
        return workload, conform(self.graph(workload), arrays)

    def example_inputs(self, workload: Workload) -> dict[str, Array]:
        """An integer input that is named as a mask hides nothing."""
        assert isinstance(workload, OnnxWorkload)
        arrays = {name: np.empty(shape) for name, shape, _ in workload.arguments if 0 in shape}
        for name, array in super().example_inputs(workload).items():
            is_mask = "mask" in name and self._ports[name].kind is not DType.F32
            arrays[name] = np.ones_like(array) if is_mask else array
        return arrays

    def present(self, outputs: dict[str, Array]) -> dict[str, Array]:
        """In the types that the file declares."""
        declared = {x.name: x.type.tensor_type.elem_type for x in self._file.model.graph.output}
        with np.errstate(over="ignore"):
            return {
                name: array.astype(numpy_type(declared[name])) if declared[name] else array
                for name, array in integers.checked(outputs).items()
            }

    def check_weights(self, graph: Graph) -> None:
        super().check_weights(graph)
        for node in graph.nodes:
            if isinstance(node.op, Param) and isinstance(node.op.weight, External):
                node.op.weight.locate()

    def _port(self, info: onnx.ValueInfoProto) -> Port:
        try:
            return Port.of(info, self._file.model.graph)
        except StudioError as error:
            raise StudioError(f"{self._file.path.name}: input {info.name!r}: {error}") from None

    def _sized(
        self, phase: Phase, batch: int, seq: int | None, past: int, default: int = 1
    ) -> OnnxWorkload:
        tokens = seq or default
        lengths = {"batch": batch, "seq": tokens, "past": past, "total": past + tokens}
        lengths |= {"side": seq or _IMAGE_SIDE, "channels": _IMAGE_CHANNELS}
        arguments = tuple(
            Argument(name, tuple(lengths[x] if isinstance(x, str) else x for x in axes))
            for name, axes in self._roles.items()
        )
        return OnnxWorkload(phase, batch, tokens, past, arguments=arguments)

    def _builds(self, workload: Workload) -> bool:
        with suppress(StudioError):
            return bool(self.graph(workload))
        return False

    def _build(self, arguments: tuple[Argument, ...], guarded: bool) -> Graph:
        inputs: dict[str, Type | Array] = {}
        for argument in arguments:
            name, shape, values = argument
            if values is not None or 0 in shape:
                inputs[name] = argument.array(self._ports[name].dtype)
            elif name in self._shaping:
                raise StudioError(
                    f"{self._file.path.name}: the values of input {name!r} shape the graph, "
                    "so it can only be run on given inputs"
                )
            else:
                inputs[name] = Type(shape, self._ports[name].kind)
        return translate(self._file, self.name, inputs, guarded)


def _values(port: Port, array: Array) -> tuple[float, ...]:
    numbers = np.can_cast(array.dtype, np.float64, "same_kind")
    if not numbers or (port.kind is not DType.F32 and (array != array.astype(port.dtype)).any()):
        raise StudioError(f"input {port.name!r} must hold values of type {port.dtype}")
    return tuple(array.ravel().tolist())
