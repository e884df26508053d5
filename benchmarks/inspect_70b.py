"""The whole process of `rlx-studio inspect llama3-70b --stage fusion`: its time and its memory.

Usage: python -m benchmarks.inspect_70b    Exits with 1 past 3 s or 400 MB.
"""

import statistics
import subprocess
import sys
import time
from contextlib import suppress

import psutil

COMMAND = [sys.executable, "-m", "rlx_studio", "inspect", "llama3-70b", "--stage", "fusion"]
MAX_SECONDS, MAX_MEGABYTES, RUNS = 3, 400, 5


def run() -> tuple[float, float]:
    """Seconds, and the peak resident megabytes of the process and its device worker together."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen(COMMAND, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            peak = max(peak, sum(x.memory_info().rss for x in [process, *process.children()]))
        time.sleep(0.02)
    if process.returncode:
        raise SystemExit(f"inspect exited with {process.returncode}")
    return time.perf_counter() - start, peak / 1e6


def main() -> int:
    times, peaks = zip(*(run() for _ in range(RUNS)), strict=True)
    seconds, megabytes = statistics.median(times), max(peaks)
    print(f"median of {RUNS}: {seconds:.2f} s; peak: {megabytes:.0f} MB")
    return int(seconds > MAX_SECONDS or megabytes > MAX_MEGABYTES)


if __name__ == "__main__":
    sys.exit(main())
