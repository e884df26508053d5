"""This machine's adapter posing as a lesser one. wgpu then holds its device to those limits."""

import numpy as np

from rlx_studio.lab.trial import Step
from rlx_studio_wgpu.runtime.adapters import choose_adapter, describe
from rlx_studio_wgpu.runtime.device import WgpuDevice
from support.graphs import Rendering, Sketch, profile

DEFAULT_LIMITS = {
    "max-storage-buffers-per-shader-stage": 8,
    "max-storage-buffer-binding-size": 128 << 20,
    "max-buffer-size": 256 << 20,
    "min-storage-buffer-offset-alignment": 256,
    "max-compute-workgroup-storage-size": 16 << 10,
    "max-compute-invocations-per-workgroup": 256,
    "max-compute-workgroup-size-x": 256,
    "max-compute-workgroups-per-dimension": 65535,
}
"""From the WebGPU specification."""


class StandIn:
    """What it is not given is WebGPU's default: a GPU with no optional feature."""

    def __init__(self, features=(), limits=None, **info):
        _, self._real = choose_adapter(None)
        self.features = set(features) & self._real.features
        self._limits = DEFAULT_LIMITS | (limits or {})
        self.limits = self._real.limits | self._limits
        self.info = dict(self._real.info) | {"adapter_type": "IntegratedGPU"} | info

    def request_device_sync(self, **request):
        return self._real.request_device_sync(**request, required_limits=self._limits)

    def open(self):
        return Rendering(WgpuDevice(describe(self), self))


def counting(device, launches, *off):
    """A step that adds 1 in each of its launches."""
    s = Sketch()
    x, _ = s.given(np.zeros(4))
    for _ in range(launches):
        x = x + 1.0
    using = profile("elementwise_chains", *off)
    program = s.compile(x, using=using, on=device.adapter.target).program
    assert len(program.launches) == launches
    step = Step(device.load(program, {}), s.arrays, 0)
    assert step.outputs()["y0"].tolist() == [launches] * 4
    return step
