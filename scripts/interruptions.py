"""Signal commands at random moments. Each must end quietly, and leave no process and no part file.

python scripts/interruptions.py [--rounds 10] [--seed 0]
"""

import argparse
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

LINES = (
    "run tiny-llama -o out",
    "svg tiny-llama --stage fusion -o out",
    "report exemplar:GemmBias -o out",
    "tune exemplar:GemmBias --budget 2 -o out",
)
SIGNALS = (signal.SIGINT, signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL)
EARLIER = b"an earlier file"
PYTHON_STARTS_S = 0.15
"""Before our first line runs, an interrupt is Python's to report."""
_MARK = "RLX_STUDIO_INTERRUPTED"


def trial(line: str, number: int, after: float | None) -> list[str]:
    """What went wrong. The signal goes to the whole process group, as a terminal's does."""
    with tempfile.TemporaryDirectory() as folder:
        (out := Path(folder, "out")).write_bytes(EARLIER)
        process = subprocess.Popen(
            [sys.executable, "-m", "rlx_studio", *line.split()],
            cwd=folder,
            env=os.environ | {_MARK: folder, "RLX_STUDIO_MEASUREMENTS": f"{folder}/cache"},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            process_group=0,
            preexec_fn=_heed_signals,
        )
        with suppress(subprocess.TimeoutExpired):
            process.wait(after)
        if process.returncode is None:
            os.killpg(process.pid, number)
        said, status = process.communicate(timeout=120)[1], process.returncode
        time.sleep(0.5)
        faults = {
            f"exit status {status}": status not in (0, 128 + number, -number),
            f"it said {said}": "Traceback" in said or "Exception" in said,
            "success without output": status == 0 and out.read_bytes() == EARLIER,
            "a part of a file": number != signal.SIGKILL and any(Path(folder).glob(".*")),
            "a process left": any(_is_marked(x, folder) for x in psutil.process_iter()),
        }
    return [fault for fault, happened in faults.items() if happened]


def _heed_signals() -> None:
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


def _is_marked(process: psutil.Process, folder: str) -> bool:
    with suppress(psutil.Error):
        return process.environ().get(_MARK) == folder
    return False


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    chance, failures = random.Random(options.seed), 0
    for line in LINES:
        start = time.monotonic()
        failures += len(trial(line, signal.SIGTERM, None))
        whole = time.monotonic() - start
        for _ in range(options.rounds):
            number, after = chance.choice(SIGNALS), chance.uniform(PYTHON_STARTS_S, whole)
            faults = trial(line, number, after)
            failures += len(faults)
            print(f"{line}: {number.name} at {after:.2f} s:", *(faults or ["fine"]), flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
