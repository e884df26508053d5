"""What a key costs the screen on a graph of 20,000 nodes, with layers that fold and without.

Usage: python -m benchmarks.fluidity    Exits with 1 if an activity costs twice what it does on 200.

A key's cost is the CPU time of the screen's thread until the screen is repainted. Compiling and
layout run in the background, and are waited for between keys.
"""

import asyncio
import statistics
import sys
import time
from functools import partial

from textual.pilot import Pilot

from rlx_studio import Emit, FlowValue, ModelFlow, Session, Shape
from rlx_studio.process.gc_settings import tune_interpreter
from rlx_studio.tui.app import StudioApp

GRAPHS = (("block", 200), ("layer", 20_000), ("block", 20_000))
"""What the scopes are called, and the nodes. Only layers fold; the first is for comparison."""
NODES_PER_BLOCK, WIDTH = 8, 16
SIZE = (200, 60)
MAX_TIMES_THE_SMALL = 2

TOUR = {
    "move in the graph": (["2"], ["down"] * 20),
    "follow an edge": ([], ["]"] * 10 + ["["] * 10),
    "search": (["slash"], [*"down", "enter", "n", "N", "N", "escape"]),
    "change the stage": ([], ["2"] * 5),
    "move in the kernels": (["3"], ["end", *["up"] * 10, "home", *["down"] * 10]),
    "move in the decisions": (["4"], ["end", *["up"] * 10, "home", *["down"] * 10]),
    "move in the buffers": (["4", "4"], ["end", *["up"] * 10, "home", *["down"] * 10]),
}
"""The keys that lead to each activity, and then those that are timed."""


def blocks(prefix: str, nodes: int, emit: Emit, x: FlowValue | None) -> FlowValue:
    assert x is not None
    hir = emit.hir()
    for index in range(nodes // NODES_PER_BLOCK):
        name = f"{prefix}{index}"
        up, down = (emit.load_param(f"{name}.{w}", shape=(WIDTH, WIDTH)) for w in ("up", "down"))
        with hir.scope(name):
            inner = hir.linear(x.map("tanh", name=f"{name}_in"), up, name=f"{name}_up")
            gated = inner.map("sigmoid", name=f"{name}_gate").map("mul", inner, name=f"{name}_glu")
            x = x.map("add", hir.linear(gated, down, name=f"{name}_down"), name=f"{name}_out")
    return x


async def settle(pilot: Pilot[None]) -> None:
    await pilot.pause(0.05)
    while any(not worker.is_finished for worker in pilot.app.workers):
        await asyncio.sleep(0.1)
    await pilot.pause(0.05)


async def cost_ms(pilot: Pilot[None], key: str) -> float:
    start = time.thread_time()
    await pilot.press(key)
    await pilot.pause(0.03)
    spent = time.thread_time() - start
    await settle(pilot)
    return 1000 * spent


async def tour(prefix: str, nodes: int) -> list[float]:
    flow = ModelFlow(prefix).input("x", Shape.batch_seq(1, 1, WIDTH))
    medians = []
    with Session(
        flow.custom(partial(blocks, prefix, nodes)).hidden_states(), backend="numpy"
    ) as session:
        app = StudioApp(session)
        async with app.run_test(size=SIZE) as pilot:
            await settle(pilot)
            if not (app.workbench.controller.loop.measurement and app.workbench.graph.view.drawing):
                raise SystemExit(
                    f"it was not drawn and measured: {app.workbench.controller.loop.failure}"
                )
            print(f"{len(session.hir.nodes):,} nodes in scopes {prefix}0, {prefix}1, …")
            for activity, (leading, keys) in {"no action": ([], ["f9"] * 10), **TOUR}.items():
                await pilot.press(*leading)
                await settle(pilot)
                costs = [await cost_ms(pilot, key) for key in keys]
                medians.append(statistics.median(costs))
                print(f"  {activity:22} median {medians[-1]:4.0f} ms, most {max(costs):4.0f} ms")
    return medians


def main() -> int:
    tune_interpreter()  # As `rlx-studio` does.
    small, *large = (asyncio.run(tour(*graph)) for graph in GRAPHS)
    ratio = max(cost / base for costs in large for cost, base in zip(costs, small, strict=True))
    print(f"at most {ratio:.1f} times the cost on the small graph")
    return int(ratio > MAX_TIMES_THE_SMALL)


if __name__ == "__main__":
    sys.exit(main())
