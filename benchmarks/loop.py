"""How quickly Studio starts and answers, timed through real processes on a pseudo-terminal.

Usage: python -m benchmarks.loop [--only ROWS]... [--force-gpu-rows]    Exits with 1 on a miss.

A time runs from a key's bytes entering a 160×45 terminal to the frame that shows the result, with
the fused graph in sight and measurements going on as usual. The GPU rows need a GPU.
"""

import argparse
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter
from tempfile import TemporaryDirectory

from benchmarks.figure import Figure, print_table
from benchmarks.host_memory import footprint
from benchmarks.terminal import Frame, Terminal
from rlx_studio.lab.session import Session
from rlx_studio.profile.registry import find_class

MODEL, DEEP_MODEL, CHECKPOINT = "smollm2-135m", "llama3-70b", "llama3.2-1b"
RUNS = 5

TOGGLED = (
    *("AddNorm", "MergedQkv", "GluActMul", "ElementwiseChains"),
    *("NormWeight", "Rope", "FlashDecode", "KvCacheQuant"),
)
"""Four that only regroup launches, and four that change the graph itself."""

KEYS = "space down down up up / n escape 2 down down up 3 down up 4 down up ? escape 1 u"

REST_S = 0.5
"""On a class, before its toggle. That is long enough for Studio to prefetch the toggle, and too
short for a measurement to end, so each toggle interrupts one."""


def cpu_figures() -> list[Figure]:
    return [figure for measure in _ON_THE_CPU.values() for figure in measure()]


def gpu_figures(checkpoint: str = CHECKPOINT) -> list[Figure]:
    return [*_first_timing(), *_memory(checkpoint)]


def _start() -> Iterator[Figure]:
    def seconds_to_run(*arguments: str) -> float:
        started = time.monotonic()
        command = [sys.executable, "-m", "rlx_studio", *arguments]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return time.monotonic() - started

    def seconds_to_help() -> float:
        return seconds_to_run("--help")

    def seconds_to_draw() -> float:
        with TemporaryDirectory() as folder:
            return seconds_to_run("svg", DEEP_MODEL, "--stage", "fusion", "-o", f"{folder}/g.svg")

    def seconds_to_graph() -> float:
        with Terminal(MODEL, probed=False) as terminal:
            terminal.wait_for(lambda: "▼".encode() in terminal.output)
            return time.monotonic() - terminal.started

    for what, measure, target in (
        ("`rlx-studio --help`", seconds_to_help, 0.3),
        (f"`svg {DEEP_MODEL} --stage fusion`", seconds_to_draw, 3),
        ("Start to first graph on screen", seconds_to_graph, 1.5),
    ):
        measure()  # Python caches its bytecode.
        times = [measure() for _ in range(RUNS)]
        beside = f"median of {RUNS}; worst {max(times):.2f} s"
        yield Figure(what, statistics.median(times), "s", target, beside=beside)


def _toggle() -> Iterator[Figure]:
    def redrawn(frame: Frame, profile: int) -> bool:
        return bool(frame["dump"] == frame["graph"] == profile)

    for what, model in (("", MODEL), (", 80 layers", DEEP_MODEL)):
        yield _summary(f"Toggle to new dump and graph{what}", _toggles(model, redrawn), 100)
        yield _summary(
            "The same, too soon for a prefetch", _toggles(model, redrawn, rest_s=0.1), None
        )


def _first_timing() -> Iterator[Figure]:
    times = _toggles(MODEL, lambda frame, profile: frame["timing"] == profile, from_idle=True)
    yield _summary("Toggle to a first timing", times, 500)


def _keys() -> Iterator[Figure]:
    """Each round toggles a class, and types on while that is compiled, drawn and measured."""
    times = []
    with Terminal(MODEL) as terminal:
        _show_launches(terminal)
        for name in TOGGLED:
            _go_to(terminal, name)
            for key in KEYS.split():
                busy, seconds = terminal.frame["busy"], terminal.answer(key)
                if busy:
                    times.append((key, seconds))
                terminal.watch(0.05)
    yield _summary("A key's response while work is running", times, 50)
    key, seconds = max(times, key=itemgetter(1))
    yield Figure("The slowest key's response", 1e3 * seconds, "ms", 80, beside=key)


def _memory(sample: str) -> Iterator[Figure]:
    size, resident = (nbytes / 1e9 for nbytes in footprint(sample))
    what = "Host memory to run a checkpoint, beyond its file"
    yield Figure(what, resident, "GB", 1, beside=f"{sample} in bf16, a file of {size:.1f} GB")


def _toggles(
    model: str, shown: Callable[[Frame, int], bool], from_idle: bool = False, rest_s: float = REST_S
) -> list[tuple[str, float]]:
    """Each class is flipped from the default profile, to one that was never compiled before."""
    with Session(model) as session:
        with_sites = {decision.class_id for decision in session.compile().decisions}
    if missing := [name for name in TOGGLED if find_class(name).id not in with_sites]:
        raise SystemExit(f"{model} has no site for {', '.join(missing)}")
    times = []
    with Terminal(model) as terminal:
        _show_launches(terminal)
        if from_idle:
            terminal.wait_for(lambda: not terminal.frame["busy"])
        for profile, name in enumerate(TOGGLED, start=1):
            _go_to(terminal, name)
            terminal.watch(rest_s)
            pressed = terminal.press("space")
            arrived = terminal.first_frame(lambda frame: shown(frame, profile), pressed)  # noqa: B023
            times.append((name, arrived - pressed))
            terminal.first_frame(lambda frame: shown(frame, 0), terminal.press("u"))
    return times


def _show_launches(terminal: Terminal) -> None:
    """The fused graph is the one that a toggle always changes."""
    terminal.wait_for(lambda: terminal.frame.get("dump") == 0)
    while terminal.frame["stage"] != "fusion":
        terminal.answer("2")
    terminal.wait_for(lambda: terminal.frame["graph"] == 0)
    terminal.answer("1")


def _go_to(terminal: Terminal, name: str) -> None:
    for key in ("/", name):
        terminal.answer(key)
    terminal.wait_for(lambda: name in terminal.frame["focus"])
    terminal.answer("enter")
    while terminal.frame["class"] != name:
        terminal.answer("down")
    terminal.answer("escape")


def _summary(what: str, seconds: Sequence[tuple[str, float]], target: float | None) -> Figure:
    cause, worst = max(seconds, key=itemgetter(1))
    times = [1e3 * each for _, each in seconds]
    within = f", {sum(each <= target for each in times)} within" if target else ""
    beside = f"median of {len(times)}{within}; worst {1e3 * worst:.0f} ms ({cause})"
    return Figure(what, statistics.median(times), "ms", target, beside=beside)


def _has_gpu() -> bool:
    with Session() as session:
        return not session.adapter.target.software


_ON_THE_CPU = {"start": _start, "toggle": _toggle, "keys": _keys}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--only", action="append", choices=[*_ON_THE_CPU, "gpu"], metavar="ROWS")
    parser.add_argument(
        "--force-gpu-rows", action="store_true", help="on a software adapter too, with a small file"
    )
    arguments = parser.parse_args()
    wanted = arguments.only or [*_ON_THE_CPU, "gpu"]
    found = [x for name, measure in _ON_THE_CPU.items() if name in wanted for x in measure()]
    if "gpu" in wanted and _has_gpu():
        found += gpu_figures()
    elif arguments.force_gpu_rows:
        found += gpu_figures(MODEL)
    print_table(found)
    return int(not all(figure.met for figure in found))


if __name__ == "__main__":
    sys.exit(main())
