"""Whole steps at the sizes that people serve, beside their peers and their targets.

    python -m benchmarks.serving [--only ROW]...    Exits with 1 on a miss or a wrong output.

It needs torch and transformers, which give the reference, and the extra `dawn`. The other peers
need `llama-bench` on the PATH, and onnxruntime with onnxruntime-ep-webgpu.
"""

import argparse
import math
import os
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks.loaded import device
from benchmarks.serving import tables
from benchmarks.serving.contender import NoTimeError, Result
from benchmarks.serving.preparation import Field, prepare_all
from benchmarks.serving.workloads import WORKLOADS, Workload

TURN_SECONDS = 30
"""The longest that one contender may take over its timing."""


def _time(workload: Workload, field: Field) -> tables.Row:
    results = dict[str, Result]()
    for name in [x.backend for x in workload.options] + list(workload.peers):
        try:
            if isinstance(contender := field[name], NoTimeError):
                raise contender
            ms, error, _ = results[name] = contender.time(TURN_SECONDS)
            outcome = f"{ms:.2f} ms" + ("" if error is None else f", error {error:.0e}")
        except NoTimeError as failure:
            results[name], outcome = Result(math.nan), f"failed: {failure}"
        print(f"{workload.title}, {name}: {outcome}", file=sys.stderr)
    return tables.Row(workload, results)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--only", action="append", choices=WORKLOADS)
    parser.add_argument("--patience", type=float, default=300, help="seconds to prepare in")
    given = parser.parse_args()
    workloads = [WORKLOADS[name] for name in dict.fromkeys(given.only or WORKLOADS)]
    # So many processes prepare at once that each should keep to a few threads.
    os.environ.update(OMP_NUM_THREADS="2", TORCHINDUCTOR_COMPILE_THREADS="4")
    os.environ.update(HF_HUB_DISABLE_PROGRESS_BARS="1")
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        fields = prepare_all(workloads, Path(folder), given.patience, stack)
        rows = [_time(workload, fields[workload.name]) for workload in workloads]
    adapter = device().adapter
    print(f"{adapter}, {adapter.driver}", tables.times(rows), tables.profiles(rows), sep="\n\n")
    return int(not all(row.met and row.complete for row in rows))


if __name__ == "__main__":
    sys.exit(main())
