"""An ONNX file as a `Model`: one graph for each set of input shapes."""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from functools import lru_cache

import numpy as np
import onnx

from rlx_studio.errors import StudioError, unknown
from rlx_studio.ir.graph import Graph
from rlx_studio.ir.leaves import Input
from rlx_studio.ir.opaque import opaque_ops, refuse_to_run
from rlx_studio.ir.types import Array, Dims, DType, Type
from rlx_studio.models.files.chat import ChatTemplate
from rlx_studio.models.files.tokenizer import Tokenizer
from rlx_studio.models.inputs import conform, require_names
from rlx_studio.models.model import DEFAULT_TOKENS, Given, HostCache, Model, Phase, Workload
from rlx_studio.models.readers import empty_outputs, integers
from rlx_studio.models.readers.onnx import decoding
from rlx_studio.models.readers.onnx.axis_inference import Lengths, infer_lengths
from rlx_studio.models.readers.onnx.shaping import Shaping
from rlx_studio.models.readers.onnx.signature import Argument, OnnxWorkload, Port, symbolic_axes
from rlx_studio.models.readers.onnx.storage import OnnxFile
from rlx_studio.models.readers.onnx.tensors import NARROW, numpy_type
from rlx_studio.models.readers.onnx.translation import TranslationError, translate

_DEFAULT_LENGTHS = [DEFAULT_TOKENS >> halvings for halvings in range(5)]
_IMAGE_SIDE, _IMAGE_CHANNELS = 224, 3


class OnnxModel(Model):
    family = "onnx"
    random_weights = False

    def __init__(self, file: OnnxFile, name: str) -> None:
        self.name = name
        self._file, self.files = file, file.versions.values()
        graph = file.model.graph
        stored = {tensor.name for tensor in graph.initializer}
        self._ports = {x.name: self._port(x) for x in graph.input if x.name not in stored}
        self._axes = symbolic_axes(self._ports.values())
        shaping = Shaping(graph, self._ports)
        self._deciding = shaping.shapes | shaping.branches
        floats = {name for name, port in self._ports.items() if port.kind is DType.F32}
        self._shaping = shaping.shapes | (shaping.branches - floats)
        self._given, self._pinned = Given(), dict[str, int]()
        self._translated = lru_cache(8)(self._build)

    def with_given(self, given: Given) -> Model:
        require_names(given.all_shapes, (), self._ports)
        model = copy(self)
        model._given, model._pinned = given, dict(given.dims)
        for name in given.dims.keys() - self._axes.keys():
            if not self._axes:
                raise StudioError(f"{self.name} has no symbolic axis, so {name} cannot be set")
            raise unknown("axis", name, self._axes)
        for name, shape in given.all_shapes.items():
            self._ports[name].check(shape)
            for symbol, length in zip(self._ports[name].symbols, shape, strict=False):
                if isinstance(symbol, str):
                    if given.dims.get(symbol, length) != length:
                        raise StudioError(f"input {name!r} has {length} for the axis {symbol}")
                    model._pinned[symbol] = length
        return model

    def given_step(
        self, given: Given, phase: str | None, batch: int, seq: int | None, past: int | None
    ) -> tuple[Workload, dict[str, Array] | None]:
        """Its workloads have the given shapes already. Inputs that are not given are made up."""
        usual = self.workload(phase, batch, seq, past)
        if not given.arrays or opaque_ops(self.graph(usual)):
            return usual, None
        inputs = self.example_inputs(usual) | dict(given.arrays)
        bound, arrays = self._bind(inputs)
        step = replace(bound, guarded=False, phase=usual.phase, batch=usual.batch, seq=usual.seq)
        return replace(step, past=usual.past), inputs | arrays

    def _workload(
        self, phase: str | None, batch: int, seq: int | None, past: int | None
    ) -> Workload:
        counted = {x.role for symbol, x in self._axes.items() if symbol not in self._pinned}
        for asked, axes, what in (
            (batch != 1, {"batch"}, "batch axis"),
            (seq is not None, {"seq", "side"}, "sequence or image axis"),
            (phase == "decode" or bool(past), {"past"}, "axis for past tokens"),
        ):
            if asked and not axes & {x.role for x in self._axes.values()}:
                raise StudioError(f"{self.name} has no symbolic {what}, so it cannot be set")
        for role, length in (("batch", batch if batch > 1 else None), ("seq", seq), ("past", past)):
            if length and role not in counted and (pin := self._pin(role)) not in (None, length):
                raise StudioError(f"the given shapes have a {role} of {pin}, not {length}")
        step: Phase = "decode" if phase == "decode" else "prefill"
        batch, past = self._pin("batch") or batch, past or self._pin("past") or past
        past = (DEFAULT_TOKENS if step == "decode" else 0) if past is None else past
        # A file does not say how many positions it has, so the default is the longest that fits.
        fixed = seq or self._pin("seq") or (1 if step == "decode" else None)
        tokens = [fixed] if fixed else _DEFAULT_LENGTHS if "seq" in counted else [1]
        options = [OnnxWorkload(step, batch, x, past) for x in tokens]
        guesses = [self._lengths(x, seq) for x in options]
        guessed = self._guessed(batch > 1, seq is not None)
        if not guessed:
            return self._sized(options[0], guesses[0])
        for option, lengths in zip(options, guesses, strict=True):
            if not self._failure(self._sized(option, lengths)):
                return self._sized(option, lengths)
        groups = [[x] for x in guessed] + [[x for x in guessed if self._axes[x].role == "side"]]
        if found := infer_lengths(
            guesses[0], groups, lambda x: self._failure(self._sized(options[0], x))
        ):
            return self._sized(options[0], found)
        return replace(self._sized(options[0], guesses[0]), guesses=self._told(guesses[0], guessed))

    def _graph(self, workload: Workload) -> Graph:
        assert isinstance(workload, OnnxWorkload), "it comes from `workload` or `bind`"
        try:
            return self._translated(workload.arguments, workload.guarded, workload.negative_ids)
        except TranslationError as error:
            raise StudioError(f"{error}{workload.guesses}") from error.__cause__

    def preset(self, workload: Workload) -> str:
        return "default"

    def bind(self, inputs: Mapping[str, Array]) -> tuple[Workload, dict[str, Array]]:
        return self._bind(inputs)

    def example_inputs(self, workload: Workload) -> dict[str, Array]:
        """An integer input that is named as a mask hides nothing, and bytes take all values."""
        assert isinstance(workload, OnnxWorkload)
        self._refuse_to_run(self.graph(workload))
        ports, random = self._ports, np.random.default_rng(0)
        arrays = {x.name: x.array(ports[x.name].dtype) for x in workload.arguments if x.is_known}
        for name, array in super().example_inputs(workload).items():
            if "mask" in name and ports[name].kind is not DType.F32:
                array = np.ones_like(array)
            elif ports[name].dtype == np.uint8 and array.max() <= 1:
                array = random.integers(256, size=array.shape, dtype=array.dtype)
            arrays[name] = array
        return arrays

    def guarded(self, workload: Workload, on: bool = True) -> Workload:
        assert isinstance(workload, OnnxWorkload)
        return replace(workload, guarded=on)

    def id_ranges(self, workload: Workload) -> dict[str, range]:
        assert isinstance(workload, OnnxWorkload)
        ranges = super().id_ranges(replace(workload, negative_ids=False))
        return {
            x: range(-y.stop if workload.negative_ids else 0, y.stop) for x, y in ranges.items()
        }

    def present(self, outputs: dict[str, Array]) -> dict[str, Array]:
        """In the types that the file declares."""
        declared = {x.name: x.type.tensor_type.elem_type for x in self._file.model.graph.output}
        with np.errstate(over="ignore"):
            return {
                name: array.astype(numpy_type(declared[name])) if declared[name] else array
                for name, array in empty_outputs.restored(integers.checked(outputs)).items()
            }

    def check_weights(self, graph: Graph) -> None:
        self._refuse_to_run(graph)
        super().check_weights(graph)
        self._file.locate_weights()

    def host_cache(self, tokens: int) -> HostCache | None:
        if not decoding.is_decoder(graph := self._file.model.graph, self._ports):
            return None
        step = self.workload("decode", past=2)
        assert isinstance(step, OnnxWorkload)
        blanks = {x.name: np.zeros(x.shape, self._ports[x.name].dtype) for x in step.arguments}
        return decoding.Cache(graph, blanks, tokens)

    def tokenizer(self) -> Tokenizer | None:
        return decoding.tokenizer(self._file)

    @property
    def stop_tokens(self) -> frozenset[int]:
        return decoding.stop_tokens(self._file)

    def chat_template(self) -> ChatTemplate | None:
        return ChatTemplate.find(self._file.repository)

    def _refuse_to_run(self, graph: Graph) -> None:
        if opaque_ops(graph):
            for node in graph.nodes:
                if isinstance(node.op, Input) and node.op.name in self._deciding:
                    raise StudioError(
                        f"{self._file.path.name}: the values of input {node.op.name!r} shape the"
                        " graph, so give them with --inputs"
                    )

    def _port(self, info: onnx.ValueInfoProto) -> Port:
        try:
            return Port.of(info)
        except StudioError as error:
            raise StudioError(f"{self._file.path.name}: input {info.name!r}: {error}") from None

    def _bind(self, inputs: Mapping[str, Array]) -> tuple[OnnxWorkload, dict[str, Array]]:
        """A float that decides a branch becomes a constant only if nothing less would do."""
        require_names(inputs, required=self._ports)
        given = {name: np.asarray(inputs[name]) for name in self._ports}
        for name, array in given.items():
            self._ports[name].check(array.shape)
        for constants in (self._shaping, self._deciding):
            arguments = tuple(self._argument(x, y, x in constants) for x, y in given.items())
            workload = OnnxWorkload("prefill", 1, 1, arguments=arguments, guarded=True)
            if not opaque_ops(graph := self.graph(workload)):
                break
        refuse_to_run(opaque_ops(graph))
        arrays = {x.name: given[x.name] for x in arguments if not x.is_known}
        integral = {x: y for x, y in arrays.items() if self._ports[x].kind is DType.I32}
        conformed = conform(graph, arrays, negative_ids=True)
        for name in integral:
            _require_range(self._ports[name], conformed[name])
        negative = any((conformed[name] < 0).any() for name in integral)
        return replace(workload, negative_ids=negative), conformed

    def _argument(self, name: str, array: Array, constant: bool) -> Argument:
        return Argument(name, array.shape, _values(self._ports[name], array) if constant else None)

    def _pin(self, role: str) -> int | None:
        """The length given for the batch, or for an axis whose name says that it counts this."""
        telling = (x for x in self._pinned if self._axes[x].named or role == "batch")
        return next((self._pinned[x] for x in telling if self._axes[x].role == role), None)

    def _lengths(self, step: Workload, side: int | None) -> Lengths:
        usual = {"batch": step.batch, "seq": step.seq, "past": step.past}
        usual |= {"total": step.past + step.seq, "side": side or _IMAGE_SIDE}
        usual |= {"channels": _IMAGE_CHANNELS}
        return {symbol: usual[axis.role] for symbol, axis in self._axes.items()} | self._pinned

    def _guessed(self, has_batch: bool, has_seq: bool) -> list[str]:
        """The symbols that no option speaks for. `--seq` speaks for those that are named as
        sequences or sides, or else for all that might be."""
        open_ = {x: axis for x, axis in self._axes.items() if x not in self._pinned}
        lengths = {x for x, axis in open_.items() if axis.role in ("seq", "side")}
        spoken = ({x for x in lengths if open_[x].named} or lengths) if has_seq else set()
        roles = ("past", "total", *["batch"] * has_batch)
        return [x for x, axis in open_.items() if axis.role not in roles and x not in spoken]

    def _told(self, lengths: Lengths, guessed: list[str]) -> str:
        axes = ((x, self._axes[x]) for x in guessed)
        told = (f"{lengths[x]} for {x} (axis {y.place} of input {y.port!r})" for x, y in axes)
        return f". Studio guessed {', '.join(told)}; set one with --dim NAME=N, or use --shape"

    def _sized(self, step: OnnxWorkload, lengths: Lengths) -> OnnxWorkload:
        def argument(port: Port) -> Argument:
            if port.name in self._given.arrays and port.name in self._deciding:
                return self._argument(port.name, self._given.arrays[port.name], constant=True)
            shape: Dims | None = self._given.all_shapes.get(port.name)
            if shape is None and port.axes is not None:
                shape = tuple(lengths[x] if isinstance(x, str) else x for x in port.symbols)
            if shape is None:
                return Argument(port.name, (-1,))
            is_switch = port.name == decoding.CACHE_SWITCH
            return Argument(port.name, shape, (step.past > 0,) if is_switch else None)

        return replace(step, arguments=tuple(map(argument, self._ports.values())))

    def _failure(self, workload: OnnxWorkload) -> TranslationError | None:
        try:
            self._translated(workload.arguments, False, False)
        except TranslationError as error:
            return error
        return None

    def _build(self, arguments: tuple[Argument, ...], guarded: bool, negative_ids: bool) -> Graph:
        for name, shape, _ in arguments:
            if -1 in shape:
                message = f"input {name!r} has no shape in the file; give one with --shape"
                raise TranslationError(f"{self._file.path.name}: {message} {name}=1,2,3", 0, [])
        ports = self._ports
        inputs: dict[str, Type | Array] = {
            x.name: x.array(ports[x.name].dtype)
            if x.is_known
            else Type(x.shape, ports[x.name].kind)
            for x in arguments
        }
        return translate(self._file, self.name, inputs, guarded, negative_ids)


def _require_range(port: Port, array: Array) -> None:
    span = NARROW.get(port.dtype.name)
    if span and not span[0] <= array.min() <= array.max() <= span[-1]:
        raise StudioError(f"input {port.name!r} must hold values of type {port.dtype}")


def _values(port: Port, array: Array) -> tuple[float, ...]:
    numbers = np.can_cast(array.dtype, np.float64, "same_kind")
    if not numbers or (port.kind is not DType.F32 and (array != array.astype(port.dtype)).any()):
        raise StudioError(f"input {port.name!r} must hold values of type {port.dtype}")
    return tuple(array.ravel().tolist())
