"""Running Graphviz. It holds the GIL while it works, so it gets a process of its own."""

import os
import subprocess
import sys
from functools import lru_cache
from typing import Literal

from rlx_studio.errors import StudioError

TIME_LIMIT_S = 60

_SCRIPT = f"""
import faulthandler, sys
from rlx_studio.lab.lifeline import end_with
end_with(int(sys.argv[2]))
faulthandler.dump_traceback_later({2 * TIME_LIMIT_S}, exit=True)  # Where there is no lifeline.
import pygraphviz
graph = pygraphviz.AGraph(string=sys.stdin.buffer.read().decode())
sys.stdout.buffer.write(graph.draw(format=sys.argv[1], prog="dot"))
"""


@lru_cache(maxsize=64)
def lay_out(dot: str, format: Literal["svg", "plain"]) -> str:
    command = [sys.executable, "-P", "-c", _SCRIPT, format, str(os.getpid())]
    try:
        done = subprocess.run(
            command, input=dot.encode(), capture_output=True, timeout=TIME_LIMIT_S, check=False
        )
    except subprocess.TimeoutExpired:
        raise StudioError(f"Graphviz did not lay out the graph in {TIME_LIMIT_S} s") from None
    if done.returncode:
        last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        cause = last_words or f"exit status {done.returncode}"
        raise StudioError(f"Graphviz could not lay out the graph: {cause}")
    return done.stdout.decode()
