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
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks.figure import Figure, print_table
from benchmarks.serving.contender import NoTimeError, Result
from benchmarks.serving.preparation import Field, prepare_all
from benchmarks.serving.workloads import (
    WORKLOADS,
    Workload,
)

TURN_SECONDS = 30
"""The longest that one contender may take over its timing."""


def _time(workload: Workload, field: Field) -> Figure:
    results, notes = dict[str, Result](), []
    names = [x.backend for x in workload.options] + list(workload.peers)
    for name in names:
        try:
            if isinstance(contender := field[name], NoTimeError):
                raise contender
            ms, error, profile = results[name] = contender.time(TURN_SECONDS)
            notes.append(f"{name} {ms:.2f} ms" + ("" if error is None else f" (error {error:.0e})"))
        except NoTimeError as failure:
            notes.append(f"{name} FAILED")
            profile = str(failure)
        print(f"{workload.title}: {notes[-1]}{': ' * bool(profile)}{profile}", flush=True)
    ours, theirs = (results.get(x, Result(math.nan)).ms for x in (names[0], workload.peers[0]))
    what = f"{workload.title}: {names[0]} against {workload.peers[0]}"
    return Figure(what, theirs / ours, "×", workload.target, False, "; ".join(notes))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--only", action="append", choices=WORKLOADS)
    parser.add_argument("--patience", type=float, default=300, help="seconds to prepare in")
    given, start = parser.parse_args(), time.monotonic()
    workloads = [WORKLOADS[name] for name in dict.fromkeys(given.only or WORKLOADS)]
    # So many processes prepare at once that each should keep to a few threads.
    os.environ.update(OMP_NUM_THREADS="2", TORCHINDUCTOR_COMPILE_THREADS="4")
    os.environ.update(HF_HUB_DISABLE_PROGRESS_BARS="1")
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        fields = prepare_all(workloads, Path(folder), given.patience, stack)
        print(f"Prepared in {time.monotonic() - start:.0f} s", flush=True)
        figures = [_time(workload, fields[workload.name]) for workload in workloads]
    print_table(figures)
    return int(not all(x.met and "FAILED" not in x.beside for x in figures))


if __name__ == "__main__":
    sys.exit(main())
