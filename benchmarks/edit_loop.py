"""From a saved edit of a kernel to its first timing on the screen, through real processes.

Usage: python -m benchmarks.edit_loop [--model MODEL]    Exits with 1 on a miss.

The TUI runs on a pseudo-terminal, and this script stands in for the editor. Each save changes the
code, so that no cache of the driver's has seen the shader. The target is for a GPU.
"""

import argparse
import random
import re
import statistics
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.figure import Figure, print_table
from benchmarks.terminal import Terminal
from rlx_studio.process.environment import variables
from rlx_studio.profile.kernel_edit import KernelEdit

SAVES = 5
REST_S = 0.5
"""Between saves. That is too short for a measurement to end, so each save interrupts one."""


def save_to_timing(model: str) -> Figure:
    with (
        TemporaryDirectory() as folder,
        variables({"VISUAL": "true", "TMPDIR": folder}),
        Terminal(model) as terminal,
    ):
        terminal.wait_for(lambda: terminal.frame.get("timing") == 0)
        for key in ("3", "down"):  # The first kernel of a layer.
            terminal.answer(key)
        terminal.press("E")
        terminal.wait_for(lambda: any(Path(folder).glob("*/*.wgsl")))
        (file,) = Path(folder).glob("*/*.wgsl")
        original, seconds = file.read_text("utf-8"), []
        for profile in range(1, SAVES + 1):
            terminal.watch(REST_S)
            file.write_text(_changed(original), "utf-8")
            saved = time.monotonic()
            shown = terminal.first_frame(lambda x: x["timing"] == profile, saved)  # noqa: B023
            seconds.append(shown - saved)
    kernel = KernelEdit.parse(original).name
    beside = f"median of {SAVES}; worst {1e3 * max(seconds):.0f} ms; {model}, {kernel}"
    median = 1e3 * statistics.median(seconds)
    return Figure("A saved edit to its first timing", median, "ms", 1000, beside=beside)


def _changed(shader: str) -> str:
    """With a test that no compiler can drop, and that no workgroup of a flat grid passes."""
    test = rf"\g<0> if (\1.z == {random.randrange(1, 2**31)}u) {{ return; }}"
    return re.sub(r"@builtin\(workgroup_id\) (\w+)[^{]*\{", test, shader)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--model", default="smollm2-135m")
    print_table([figure := save_to_timing(parser.parse_args().model)])
    return int(not figure.met)


if __name__ == "__main__":
    sys.exit(main())
