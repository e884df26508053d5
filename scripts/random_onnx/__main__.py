"""Runs random ONNX graphs through Studio, and compares the results with ONNX Runtime's.

    python -m scripts.random_onnx --count 5000 [--first 0] [--backend wgpu] [--keep FOLDER]

The exit status is 1 if any graph is wrong, or if too many are refused.
"""

import argparse
import sys
import tempfile
from collections import Counter
from pathlib import Path

from .trial import MAX_REFUSED, attempt


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=5000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--backend", default="numpy")
    parser.add_argument("--keep", type=Path, help="a folder to leave each SEED.onnx in")
    options = parser.parse_args()
    verdicts = Counter[str]()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for seed in range(options.first, options.first + options.count):
            verdict, detail = attempt(seed, folder, options.backend)
            verdicts[verdict] += 1
            if detail:
                print(f"seed {seed}: {verdict}: {detail}", flush=True)
    print(", ".join(f"{verdicts[x]} {x}" for x in ("right", "refused", "wrong")))
    return int(verdicts["wrong"] > 0 or verdicts["refused"] > MAX_REFUSED * options.count)


if __name__ == "__main__":
    sys.exit(main())
