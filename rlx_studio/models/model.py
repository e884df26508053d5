"""The `Model` interface, and `Workload`, the shape of the step that a model builds."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

import numpy as np

from rlx_studio.errors import StudioError, unknown
from rlx_studio.files import FileVersion
from rlx_studio.ir.graph import Graph
from rlx_studio.ir.leaves import Param
from rlx_studio.ir.opaque import opaque_ops, refuse_to_run
from rlx_studio.ir.types import Array, Dims
from rlx_studio.models import inputs as graph_inputs
from rlx_studio.models.files.chat import ChatTemplate
from rlx_studio.models.files.expert_stacks import Stack
from rlx_studio.models.files.safetensors import StoredTensor
from rlx_studio.models.files.tokenizer import Tokenizer
from rlx_studio.models.plan import ExecutionPlan
from rlx_studio.models.sanitise import sanitised
from rlx_studio.profile.compile_profile import CompileProfile

Phase = Literal["prefill", "decode"]

DEFAULT_TOKENS = 128
MAX_TOKENS = 2**20
_SMALLEST_CACHE = 256


@dataclass(frozen=True)
class Workload:
    """The shape of one step. Its graph does not depend on `past`, which arrives at run time."""

    phase: Phase
    batch: int
    seq: int
    past: int = 0
    capacity: int = 0
    """Rows in each cache; 0 means that there is none."""
    all_logits: bool = False
    """Whether a decoder gives logits for every position, or for the last alone."""
    padded: bool = False
    """Whether a decoder takes an `attention_mask`."""

    def __str__(self) -> str:
        parts: list[str] = [self.phase]
        if self.batch > 1:
            parts.append(f"batch {self.batch}")
        if self.phase == "prefill":
            parts.append("1 token" if self.seq == 1 else f"{self.seq} tokens")
        if self.phase == "decode" or self.past:
            parts.append(f"past {self.past}")
        return ", ".join(parts)


def bucket(tokens: int) -> int:
    """The cache capacity for this many tokens. Generating within it compiles nothing."""
    if tokens > MAX_TOKENS:
        raise StudioError(f"a cache holds at most {MAX_TOKENS} tokens, not {tokens}")
    return max(_SMALLEST_CACHE, 1 << (tokens - 1).bit_length())


@dataclass(frozen=True)
class Given:
    """What a user says of a model's inputs: the lengths of named axes, shapes, or values."""

    dims: Mapping[str, int] = field(default_factory=dict)
    shapes: Mapping[str, Dims] = field(default_factory=dict)
    arrays: Mapping[str, Array] = field(default_factory=dict)

    @property
    def all_shapes(self) -> dict[str, Dims]:
        return {**self.shapes, **{name: array.shape for name, array in self.arrays.items()}}


class HostCache(Protocol):
    """The cache of a decoder that takes it as inputs and gives it back as outputs."""

    def inputs(self, tokens: Sequence[int]) -> dict[str, Array]:
        """Every input of the step that reads these tokens next."""

    def keep(self, outputs: Mapping[str, Array]) -> None: ...


class Model(ABC):
    name: str
    family: str
    random_weights: bool
    generates: bool = False
    """Whether it takes `input_ids`, gives `logits`, and can decode over a cache."""
    files: Collection[FileVersion] = ()
    """What it was opened from. It does not run once any of them has changed."""
    watched: Path | None = None
    """The script whose change calls for opening the model again."""

    def workload(
        self,
        phase: str | None = None,
        batch: int = 1,
        seq: int | None = None,
        past: int | None = None,
    ) -> Workload:
        """The step to inspect and time, with this model's defaults for what is not given."""
        if phase not in (None, "prefill", "decode"):
            raise unknown("phase", str(phase), ("prefill", "decode"))
        for name, value, least in (("batch", batch, 1), ("seq", seq, 1), ("past", past, 0)):
            if value is not None and not least <= value <= MAX_TOKENS:
                raise StudioError(f"{name} must be between {least} and {MAX_TOKENS}, not {value}")
        return self._workload(phase, batch, seq, past)

    @abstractmethod
    def _workload(
        self, phase: str | None, batch: int, seq: int | None, past: int | None
    ) -> Workload:
        """`workload`, for arguments that some model could take."""

    def with_given(self, given: Given) -> "Model":
        """The model whose every workload keeps to what is given, if its axes have names."""
        if given.dims:
            raise StudioError(f"{self.name} has no named axes; set its batch, seq or a shape")
        return self

    def given_step(
        self, given: Given, phase: str | None, batch: int, seq: int | None, past: int | None
    ) -> tuple[Workload, dict[str, Array] | None]:
        """As `workload`, with the step's inputs if their values are given."""
        if not given.all_shapes:
            return self.workload(phase, batch, seq, past), None
        if phase == "decode" or batch > 1 or seq or past:
            raise StudioError("given inputs or shapes set the step: leave out batch, seq and past")
        ones = {name: np.broadcast_to(np.int8(1), x) for name, x in given.shapes.items()}
        workload, arrays = self.bind_cached({**ones, **given.arrays})
        made_up = {x: y for x, y in self.example_inputs(workload).items() if x in given.shapes}
        return workload, arrays | made_up

    def graph(self, workload: Workload) -> Graph:
        """The HIR of a step. Building it reads no weights."""
        return sanitised(self._graph(workload))

    @abstractmethod
    def _graph(self, workload: Workload) -> Graph:
        """`graph`, with names as the model's files have them."""

    @abstractmethod
    def preset(self, workload: Workload) -> str:
        """The name of the profile preset that suits a step."""

    @abstractmethod
    def bind(self, inputs: Mapping[str, Array]) -> tuple[Workload, dict[str, Array]]:
        """The uncached step that these arrays call for, and the arrays as its graph takes them."""

    def bind_cached(self, inputs: Mapping[str, Array]) -> tuple[Workload, dict[str, Array]]:
        """As `bind`, but through the caches that a deployed step would write and read."""
        workload, arrays = self.bind(inputs)
        return self.guarded(workload, False), arrays

    def guarded(self, workload: Workload, on: bool = True) -> Workload:
        """The same step, with the checks that `bind` adds for inputs that Studio did not make."""
        return workload

    def id_ranges(self, workload: Workload) -> dict[str, range]:
        """For each input that holds ids, those that its tables have."""
        return {x: range(rows) for x, rows in graph_inputs.id_limits(self.graph(workload)).items()}

    def profile(self, workload: Workload) -> CompileProfile:
        return CompileProfile.preset(self.preset(workload))

    def present(self, outputs: dict[str, Array]) -> dict[str, Array]:
        """A backend's outputs, in the types that the model declares."""
        return outputs

    def example_inputs(self, workload: Workload) -> dict[str, Array]:
        """Seeded, valid arrays for a step's inputs, though not for its state."""
        return graph_inputs.examples(self.graph(workload))

    @property
    def stop_tokens(self) -> frozenset[int]:
        return frozenset()

    @property
    def context_length(self) -> int | None:
        """The most tokens that it was made to read at once, if its files say."""
        return None

    def host_cache(self, tokens: int) -> HostCache | None:
        """An empty cache for this many tokens, if it is a decoder that keeps none of its own."""
        return None

    @property
    def short_context(self) -> int | None:
        """The length past which it gives all of a prompt other angles, as LongRoPE does."""
        return None

    def tokenizer(self) -> Tokenizer | None:
        return None

    def plan(self) -> ExecutionPlan | None:
        """The constants of its forward pass, if it is a decoder."""
        return None

    def chat_template(self) -> ChatTemplate | None:
        return None

    def chat(self, prompt: str) -> str:
        """The prompt as a user's turn. It holds its special tokens, so encode it without more."""
        if (template := self.chat_template()) is None:
            raise StudioError(f"{self.name} has no chat template, so it takes a plain prompt only")
        return template.render(prompt)

    def check_weights(self, graph: Graph) -> None:
        """Fetch a graph's weights if need be, and check their names and shapes."""
        refuse_to_run(opaque_ops(graph))
        for file in self.files:
            file.require_current()
        for node in graph.nodes:
            if isinstance(node.op, Param) and isinstance(node.op.weight, StoredTensor | Stack):
                node.op.weight.locate()
