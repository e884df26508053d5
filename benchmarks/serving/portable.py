"""The portable peers: llama.cpp on Vulkan, and ONNX Runtime on WebGPU."""

import json
import shutil
import subprocess
from pathlib import Path

from benchmarks.serving.contender import NoTimeError, Result, Timing
from benchmarks.serving.workloads import Workload

GENERATED = 128
"""llama.cpp is timed over this many tokens, of which the last is at the workload's position."""


def llama_cpp(workload: Workload, folder: Path) -> Timing:
    """With flash attention and, for a prefill, the best of three sizes of micro-batch."""
    if not shutil.which("llama-bench"):
        raise NoTimeError("llama-bench is not on the PATH")
    work = f"-p {workload.tokens} -n 0 -ub 512,1024,2048"
    if workload.past:
        work = f"-p 0 -n {GENERATED} -d {workload.past + 1 - GENERATED}"
    command = ["llama-bench", "-m", str(folder / workload.model), *work.split()]

    def timing(repeats: int = 4) -> Result:
        options = f"-ngl 99 -fa 1 -o json -r {repeats}".split()
        done = subprocess.run(command + options, capture_output=True, text=True)
        if done.returncode:
            raise NoTimeError(done.stderr.strip().rpartition("\n")[2])
        runs = json.loads(done.stdout)
        if not all(run["gpu_info"] for run in runs):
            raise NoTimeError("it found no GPU")
        return Result(workload.tokens * 1e3 / max(max(run["samples_ts"]) for run in runs))

    timing(1)  # This leaves its shaders in the driver's cache.
    return timing


def onnx_runtime(workload: Workload, _: Path) -> Timing:
    """Only its own process imports it."""
    from benchmarks.ort_webgpu import decoder, step_ms

    session, feeds = decoder(workload.tokens, workload.past)
    return lambda: Result(step_ms(session, feeds)[0])
