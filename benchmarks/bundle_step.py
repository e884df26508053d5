"""A step of a bundle's `run.py` against Studio's, for this adapter's own target.

python -m benchmarks.bundle_step [MODEL]    Exits with 1 on a miss or a wrong output.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.figure import Figure, print_table
from benchmarks.loaded import device, rendered
from rlx_studio import Session
from rlx_studio.bundle.runners import run
from rlx_studio.lab.trial import Trial
from rlx_studio.profile.targets import NamedTarget
from rlx_studio_wgpu.runtime.adapters import choose_adapter

CONTEXT, ROUNDS, ROUND_SECONDS = 256, 9, 0.1
SLOWEST = 1.15


def figures(model: str) -> list[Figure]:
    """Both run the same kernels at the same position, and take turns."""
    adapter, found = device().adapter, []
    with Session(model, isolate=False) as session, tempfile.TemporaryDirectory() as folder:
        context = CONTEXT if session.model.generates else None
        here = NamedTarget(str(adapter), adapter.target)
        session.bundle(folder, target=here, context=context).result()
        shaders = {x.read_text("utf-8") for x in Path(folder).glob("kernels/*")}
        with closing(run.load(folder, choose_adapter(None)[1])) as bundle:
            if not (error := bundle.check()) < bundle.manifest["sample"]["bound"]:
                raise SystemExit(f"the bundle's sample has an error of {error:.2g}")
            for name, program in bundle.programs.items():
                step = bundle.manifest["programs"][name]["step"]
                if context:
                    session.use_workload(step["phase"], 1, step["seq"], step["past"])
                compilation, workload = session.compile(), session.workload
                inputs = session.model.example_inputs(workload)
                trial = Trial(workload, compilation.hir, inputs, workload.past)
                same = rendered(compilation.program)
                if not {x.text for x in same.sources} <= shaders:
                    raise SystemExit(f"Studio's {name} step has kernels that the bundle lacks")
                studio = trial.step(device(), same).outputs
                own = partial(program.step, inputs, workload.past)
                rounds = [(_median_ms(own), _median_ms(studio)) for _ in range(ROUNDS + 3)]
                ours, theirs = np.array(rounds[3:]).T  # The first ones raise the clocks.
                beside = f"{median(ours):.3g} ms; Studio {median(theirs):.3g} ms; error {error:.0e}"
                what = f"`run.py` over Studio: {model}, {workload}"
                found.append(Figure(what, median(ours / theirs), "×", SLOWEST, beside=beside))
    return found


def _median_ms(step: Callable[[], object]) -> float:
    ends = [time.perf_counter()]
    while ends[-1] - ends[0] < ROUND_SECONDS:
        step()
        ends.append(time.perf_counter())
    return 1e3 * float(np.median(np.diff(ends)))


if __name__ == "__main__":
    measured = figures(sys.argv[1] if sys.argv[1:] else "smollm2-135m")
    print(device().adapter)
    print_table(measured)
    sys.exit(int(not all(figure.met for figure in measured)))
