"""SmolLM2-135M in f32: Studio's step against ONNX Runtime's WebGPU provider, in one run.

Usage: python -m benchmarks.versus_ort    (needs onnx, onnxruntime and onnxruntime-ep-webgpu)
Exits with 1 if Studio's logits are wrong, or if its decode step is not the faster.
"""

import subprocess
import sys

from rich.console import Console
from rich.table import Table

from benchmarks.sustained import sustained_ms
from rlx_studio import Session
from rlx_studio.ir.backend import find_backend, reference
from rlx_studio.lab.accuracy import EXACT, relative_error
from rlx_studio.lab.measuring import Trial


def studio(session: Session) -> tuple[float, float]:
    """A step's wall time, with its inputs uploaded and its logits read back, and their error."""
    workload, device = session.workload, find_backend("wgpu").open()
    trial = Trial(workload, session.hir, session.model.example_inputs(workload), workload.past)
    executable = device.load(session.compile().program, device.allocate_state(trial.state))
    milliseconds = sustained_ms(lambda: executable.run(trial.inputs, trial.position))
    expected = reference().evaluate(trial.hir, {**trial.inputs, **trial.state}, trial.position)
    return milliseconds, relative_error(executable.run(trial.inputs, trial.position), expected)


def peer(tokens: int, past: int) -> float:
    """In a process of its own, since it carries another implementation of WebGPU."""
    command = [
        sys.executable,
        "-m",
        "benchmarks.ort_webgpu",
        f"--tokens={tokens}",
        f"--past={past}",
    ]
    return float(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.split()[-1])


def main() -> int:
    table = Table("workload", "Studio ms", "ONNX Runtime ms", "ratio", "Studio's error")
    failed = False
    for phase in ("decode", "prefill"):
        with Session("smollm2-135m", phase=phase, isolate=False) as session:
            workload, table.title = session.workload, str(session.adapter)
            (ours, error), theirs = studio(session), peer(workload.seq, workload.past)
            failed |= error > EXACT or (phase == "decode" and ours >= theirs)
        figures = f"{ours:.2f}", f"{theirs:.2f}", f"{theirs / ours:.1f}×", f"{error:.1e}"
        table.add_row(str(workload), *figures)
    Console().print(table)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
