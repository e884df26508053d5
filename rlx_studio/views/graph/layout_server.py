"""The layout server: Graphviz's own process, which answers each line of JSON with another."""

import faulthandler
import json
import sys

from rlx_studio.process.lifeline import end_with


def serve() -> None:
    import pygraphviz

    for line in sys.stdin:
        dot, format, seconds = json.loads(line)
        faulthandler.dump_traceback_later(seconds, exit=True)  # It needs no GIL.
        drawn = pygraphviz.AGraph(string=dot).draw(format=format, prog="dot")
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps(drawn.decode()), flush=True)


if __name__ == "__main__":
    end_with(int(sys.argv[1]))
    serve()
