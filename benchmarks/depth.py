"""What a toggle costs the compiler and the views as a model gets deeper, in CPU time.

Usage: python -m benchmarks.depth    Exits with 1 on a miss.

The model has SmolLM2's geometry at each depth, and takes a decode step. Each toggle leads to a
profile that this graph was never compiled with. The views are those of the first frame after it.
"""

import json
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks.figure import Figure, print_table
from benchmarks.loop import TOGGLED
from rlx_studio.compiler.compilation import Compilation
from rlx_studio.compiler.pipeline import compile_graph
from rlx_studio.ir.target import Target
from rlx_studio.models.open import open_model
from rlx_studio.process.gc_settings import collecting_afterwards, tune_interpreter
from rlx_studio.profile.compile_profile import CompileProfile
from rlx_studio.views.graph.annotation import annotate
from rlx_studio.views.graph.picture import stage_picture
from rlx_studio.views.tables.decisions import fold_decisions
from rlx_studio.views.tables.kernels import kernel_rows

DEPTHS = 4, 30, 80, 320
ROUNDS = 5
GEOMETRY = {
    "model_type": "llama",
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "vocab_size": 49152,
    "tie_word_embeddings": True,
}


class Toggle(NamedTuple):
    """In milliseconds."""

    compile: float
    views: float
    expansion: float


def _toggles(layers: int) -> Iterator[Toggle]:
    with TemporaryDirectory() as folder:
        path = Path(folder, "config.json")
        path.write_text(json.dumps(GEOMETRY | {"num_hidden_layers": layers}))
        model = open_model(path)
        hir = model.graph(model.workload("decode"))
    default = CompileProfile()
    before = compile_graph(hir, default, "decode", Target())
    for name in TOGGLED:
        profile = default.with_class(name, not default.is_on(name, "decode"))
        with collecting_afterwards():
            started = time.process_time()
            compilation = compile_graph(hir, profile, "decode", Target())
            compiled = time.process_time()
            _view(compilation, before)
            viewed = time.process_time()
            _ = compilation.program
            seconds = compiled - started, viewed - compiled, time.process_time() - viewed
        yield Toggle(*(1e3 * each for each in seconds))


def _view(compilation: Compilation, before: Compilation) -> None:
    annotate(stage_picture(compilation, "fusion"), compilation, baseline=before)
    fold_decisions(compilation.folded.repeated_decisions)
    kernel_rows(compilation.folded, None, 0)


def figures() -> Iterator[Figure]:
    list(_toggles(DEPTHS[0]))  # Every depth then finds the same kernels already formed.
    toggles: dict[int, list[Toggle]] = {layers: [] for layers in DEPTHS}
    for layers in DEPTHS * ROUNDS:
        toggles[layers] += _toggles(layers)
    compiles = {x: statistics.mean(y.compile for y in found) for x, found in toggles.items()}
    for layers, found in toggles.items():
        totals = [x.compile + x.views for x in found]
        beside = (
            f"worst {max(totals):.0f} ms; mean compile {compiles[layers]:.1f} ms; "
            f"expanding the program {statistics.median(x.expansion for x in found):.1f} ms more"
        )
        what = f"Compile, picture and tables, {layers} layers"
        yield Figure(what, statistics.median(totals), "ms", 40, beside=beside)
    ratio = compiles[DEPTHS[-1]] / compiles[DEPTHS[0]]
    yield Figure(f"Compile at {DEPTHS[-1]} layers against {DEPTHS[0]}", ratio, "×", 2)


def main() -> int:
    tune_interpreter()
    print_table(found := list(figures()))
    return int(not all(figure.met for figure in found))


if __name__ == "__main__":
    sys.exit(main())
