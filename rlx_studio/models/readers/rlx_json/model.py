"""RlxModel: a graph file as a model, whose dynamic dimensions follow the workload."""

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache

import numpy as np

from rlx_studio.errors import StudioError
from rlx_studio.ir.graph import Graph
from rlx_studio.ir.types import Array
from rlx_studio.models.inputs import conform
from rlx_studio.models.model import DEFAULT_TOKENS, Model, Phase, Workload
from rlx_studio.models.readers import integers
from rlx_studio.models.readers.rlx_json.document import DeclaredDim, Document, Symbol
from rlx_studio.models.readers.rlx_json.generated_values import example_inputs
from rlx_studio.models.readers.rlx_json.translation import translate
from rlx_studio.profile.compile_profile import CompileProfile


class _Guarded(Workload):
    """A step on given inputs, whose graph watches for integers that overflow."""


class RlxModel(Model):
    family = "rlx"
    random_weights = True

    def __init__(self, document: Document) -> None:
        self.name = document.name
        self._document = document
        self._translated = lru_cache(8)(self._translate)
        self._fixed = _fixed_lengths(document)
        self._phase: Phase = "prefill" if self._fixed.get(Symbol.PAST) == 0 else "decode"

    def _workload(
        self, phase: str | None, batch: int, seq: int | None, past: int | None
    ) -> Workload:
        if phase not in (None, self._phase):
            raise StudioError(f"{self.name} is the graph of a {self._phase} step, not of {phase}")
        asked = {Symbol.BATCH: batch if batch > 1 else None, Symbol.SEQ: seq, Symbol.PAST: past}
        for symbol, length in self._fixed.items():
            if asked[symbol] not in (None, length):
                what = symbol.name.lower()
                raise StudioError(
                    f"{self.name} has a static {what} of {length}, not {asked[symbol]}"
                )
        batch = self._fixed.get(Symbol.BATCH, batch)
        past = self._fixed.get(Symbol.PAST, DEFAULT_TOKENS if past is None else past)
        seq = self._fixed.get(Symbol.SEQ, seq) or self._default_seq(batch, past)
        return Workload(self._phase, batch, seq, past)

    def _graph(self, workload: Workload) -> Graph:
        return self._translated(
            workload.batch, workload.seq, workload.past, isinstance(workload, _Guarded)
        )

    def preset(self, workload: Workload) -> str:
        return "default"

    def profile(self, workload: Workload) -> CompileProfile:
        policy = "fusable" if self._document.fusable else "direct"
        return CompileProfile().with_setting("fusion.policy", policy)

    def example_inputs(self, workload: Workload) -> dict[str, Array]:
        return example_inputs(self.graph(workload), workload.past)

    def bind(self, inputs: Mapping[str, Array]) -> tuple[Workload, dict[str, Array]]:
        lengths = {
            dim: length
            for entry in reversed(self._document.of("Input"))
            for dim, length in zip(entry.dims, np.shape(inputs.get(entry.name, 0)), strict=False)
            if isinstance(dim, Symbol)
        }
        batch = lengths.get(Symbol.BATCH, 1)
        rows = lengths.get(Symbol.ROWS, 0) // self._fixed.get(Symbol.BATCH, max(batch, 1))
        seq = lengths.get(Symbol.SEQ, rows or None)
        workload = self.guarded(self.workload(None, batch, seq, lengths.get(Symbol.PAST)))
        return workload, conform(self.graph(workload), inputs)

    def guarded(self, workload: Workload, on: bool = True) -> Workload:
        return (_Guarded if on else Workload)(**vars(workload))

    def present(self, outputs: dict[str, Array]) -> dict[str, Array]:
        return integers.checked(outputs)

    def _translate(self, batch: int, seq: int, past: int, guarded: bool) -> Graph:
        lengths = (batch, seq, batch * seq, past)
        return translate(self._document, dict(zip(Symbol, lengths, strict=True)), guarded)

    def _default_seq(self, batch: int, past: int) -> int:
        """The usual length, halved until the graph's tables of positions cover it."""
        seq = DEFAULT_TOKENS if self._phase == "prefill" else 1
        while seq > 1:
            with suppress(StudioError):
                self._translated(batch, seq, past, False)
                break
            seq //= 2
        return seq


def _fixed_lengths(document: Document) -> dict[Symbol, int]:
    """The batch, sequence and past that no symbol leaves open, read from the inputs' shapes."""
    inputs = document.of("Input")
    symbols = {dim for entry in inputs for dim in entry.dims if isinstance(dim, Symbol)}
    first: tuple[DeclaredDim, ...] = (
        inputs[0].dims if inputs and len(inputs[0].dims) > 1 else (1, 1)
    )
    caches = (x.dims[1] for x in inputs if x.name.startswith("past_") and len(x.dims) > 1)
    lengths = {Symbol.BATCH: first[0], Symbol.SEQ: first[1], Symbol.PAST: next(caches, 0)}
    if Symbol.ROWS in symbols:
        symbols |= {Symbol.BATCH, Symbol.SEQ} if first[0] is Symbol.ROWS else {Symbol.SEQ}
    return {
        symbol: 1 if isinstance(dim, Symbol) else dim
        for symbol, dim in lengths.items()
        if symbol not in symbols
    }
