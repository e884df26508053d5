"""A stand-in device whose steps only wait, so that many can run at once on a few cores."""

import time
from collections.abc import Mapping
from dataclasses import replace

from rlx_studio.ir.backend import Adapter
from rlx_studio.ir.program import Program
from rlx_studio.ir.types import Array
from rlx_studio_numpy import NumpyBackend
from rlx_studio_numpy.backend import NumpyDevice, NumpyExecutable

STEP_S = 0.2
"""Long beside a compile, so that the waits set the pace on two cores, and not the driver."""

_ADAPTER = replace(NumpyDevice.adapter, backend="waiting", name="Stand-in")


class WaitingBackend(NumpyBackend):
    def adapters(self) -> list[Adapter]:
        return [_ADAPTER]

    def choose(self, adapter: str | None = None) -> Adapter:
        return _ADAPTER

    def open(self, adapter: str | None = None) -> NumpyDevice:
        return _Device()


class _Device(NumpyDevice):
    adapter = _ADAPTER

    def __init__(self) -> None:
        super().__init__()
        self._outputs: dict[Program, dict[str, Array]] = {}

    def load(self, program: Program, state: object) -> NumpyExecutable:
        if len(self._outputs) > 2:
            self._outputs.clear()
        return _Executable(super().load(program, state), self._outputs.setdefault(program, {}))


class _Executable(NumpyExecutable):
    """A program's outputs are computed once, for the error check."""

    def __init__(self, real: NumpyExecutable, outputs: dict[str, Array]) -> None:
        vars(self).update(vars(real))
        self._outputs = outputs

    def run(self, inputs: Mapping[str, Array], position: int = 0) -> dict[str, Array]:
        ends = time.perf_counter() + STEP_S
        if not self._outputs:
            self._outputs.update(super().run(inputs, position))
        time.sleep(max(0, ends - time.perf_counter()))
        return self._outputs
