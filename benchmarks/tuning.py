"""How near `tune` comes to the defaults from `fusion.skip`, and how far past them it gets.

    python -m benchmarks.tuning FOLDER

FOLDER receives a tuned profile for each of three families, as `rlx-studio tune` writes it. Every
search starts with no cached measurements. Exits with 1 if either target is missed.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from rlx_studio import CompileProfile, Session
from rlx_studio.lab.tuning.timing_cache import FOLDER_VARIABLE

MAX_BEHIND_FROM_SKIP = 0.03


def tune(model: str, out: Path, budget: float, *options: str) -> CompileProfile:
    arguments = ["tune", model, "-o", str(out), "--budget", str(budget), *options]
    print("\n$ rlx-studio", *arguments, flush=True)
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {FOLDER_VARIABLE: cache}
        subprocess.run(
            [sys.executable, "-m", "rlx_studio", *arguments], env=environment, check=True
        )
    return CompileProfile.from_toml_path(out)


def behind_the_defaults(session: Session, start: str, tuned: CompileProfile) -> tuple[float, float]:
    """As a fraction of the defaults' time: the estimate, and the low end of its interval."""
    change = session.diff(session.profile, tuned).result().change
    if change is None:
        print(f"From {start}: the same program as the defaults")
        return 0, 0
    middle, low, high = (
        ms / change.baseline_ms for ms in (change.delta_ms, change.low_ms, change.high_ms)
    )
    print(
        f"From {start}: {middle:+.1%} ({low:+.1%} to {high:+.1%})"
        f" against the defaults' {change.baseline_ms:.3f} ms"
    )
    return middle, low


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="smollm2-135m")
    parser.add_argument("--budget", type=float, default=60)
    parser.add_argument("--others", nargs="*", default=["qwen3-0.6b", "resnet-50"])
    parser.add_argument("--others-budget", type=float, default=45)
    arguments = parser.parse_args()
    folder, model, budget = arguments.folder, arguments.model, arguments.budget
    folder.mkdir(parents=True, exist_ok=True)

    decode, skip = ("--phase", "decode"), ("--set", "fusion.skip=true")
    with tempfile.TemporaryDirectory() as scratch:
        from_skip = tune(model, Path(scratch, "from_skip.rlx.toml"), budget, *decode, *skip)
    from_defaults = tune(model, folder / f"{model}.rlx.toml", budget, *decode)
    with Session(model, phase="decode") as session:
        print()
        behind, _ = behind_the_defaults(session, "fusion.skip", from_skip)
        _, surely_behind = behind_the_defaults(session, "the defaults", from_defaults)
    for other in arguments.others:
        with Session(other, isolate=False) as session:
            phase = decode if session.model.generates else ()
        tune(other, folder / f"{other}.rlx.toml", arguments.others_budget, *phase)
    return 0 if behind <= MAX_BEHIND_FROM_SKIP and surely_behind <= 0 else 1


if __name__ == "__main__":
    raise SystemExit(main())
