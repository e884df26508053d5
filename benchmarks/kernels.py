"""Single kernels, and a large model, against what the adapter can do at all."""

import json
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks import ceilings
from benchmarks.blocks import PERIOD, Repeating
from benchmarks.figure import Figure
from benchmarks.loaded import Loaded, device, load, rendered
from rlx_studio import CompileProfile, Session
from rlx_studio.compiler.pipeline import compile_graph
from rlx_studio.files import bundled
from rlx_studio.ir.backend import Executable, find_backend
from rlx_studio.ir.builder import Value, trace
from rlx_studio.ir.leaves import Param
from rlx_studio.ir.program import BufferKind
from rlx_studio.ir.types import Array, BufferType, Format, Type
from rlx_studio.lab.numerics.error_metric import EXACT, relative_error
from rlx_studio.lab.timing.bytes_moved import bytes_moved
from rlx_studio.runtime.worker_state import finite

LARGE_MODEL = "llama3-8b"
HEAD = 128256, 4096
"""The shape of that model's output matrix."""
SHARES = {Format.F32: 80, Format.F16: 80, Format.Q8_0: 60, Format.Q4_K: 60}
SIDE, LONG = 4096, 8192

_copy_rate = cache(ceilings.copy_bytes_per_second)


def matmul_figures() -> Iterator[Figure]:
    rng = np.random.default_rng(0)
    for dtype, target in SHARES.items():
        yield _gemv(
            Repeating("w", HEAD, dtype), rng.standard_normal((1, HEAD[1]), np.float32), target
        )
    a, b = rng.standard_normal((2, SIDE, SIDE), np.float32)
    rate = 2 * SIDE**3 / _seconds(Value.matmul, [a, b], a.astype(np.float64) @ b.T)
    plain = ceilings.gemm_operations_per_second(SIDE)
    beside = f"{rate / 1e12:.1f} TFLOP/s; written by hand {plain / 1e12:.1f}"
    yield Figure(f"gemm {SIDE}³", 100 * rate / plain, "%", 90, at_most=False, beside=beside)


def large_model_figures() -> Iterator[Figure]:
    """The reference is too slow for all 32 layers, so it checks two, which have every shader."""
    with tempfile.TemporaryDirectory() as name:
        config = json.loads((bundled("sample_models") / LARGE_MODEL / "config.json").read_bytes())
        Path(name, "config.json").write_text(json.dumps(config | {"num_hidden_layers": 2}))
        short, whole = (load(x, "decode", weights="f16") for x in (name, LARGE_MODEL))
        if _shaders(short) != _shaders(whole):
            raise SystemExit("the two-layer model does not run the same shaders")
        finite(whole.step.outputs())
        program, ms = whole.compilation.program, whole.wall_ms()
        nbytes = sum(bytes_moved(x, whole.trial.position) for x in program.launches)
        note = f"{ms:.2f} ms, error {short.error():.0e} over two layers"
        yield _of_copy("Llama 3.1 8B decode, f16", nbytes, ms / 1e3, 65, note)

        Path(name, "config.json").write_text(
            json.dumps(config | {"num_hidden_layers": 2, "vocab_size": 256})
        )
        for on, what in (
            ("", f"Its attention, {LONG:,} cached"),
            ("AttnGqaRowPacking", "The same with `AttnGqaRowPacking`"),
        ):
            yield _attention(what, load(name, "decode", past=LONG - 1, on=on, weights="f16"))
    yield _largest_temporary()


def _gemv(weight: Repeating, x: Array, target: float) -> Figure:
    distinct = x.astype(np.float64) @ weight.period.load().T
    expected = distinct[:, np.arange(weight.shape[0]) % PERIOD]
    seconds = _seconds(lambda x: x.matmul(x.builder.add(Param(weight))), [x], expected)
    what, nbytes = (
        f"gemv {HEAD[0]} × {HEAD[1]}, {weight.held}",
        BufferType(HEAD, weight.held).nbytes,
    )
    return _of_copy(what, nbytes, seconds, target, f"{seconds * 1e6:.0f} µs")


def _attention(what: str, loaded: Loaded) -> Figure:
    """The launches of all layers, the merges of their spans included, against the caches' bytes."""
    loaded.error()
    loaded.wall_ms()
    program = loaded.compilation.program
    own = [i for i, launch in enumerate(program.launches) if launch.name.startswith("attention")]
    runs = filter(None, (loaded.step.executable.time_launches() for _ in range(100)))
    seconds = statistics.median(sum(x.seconds[i] - x.timer_cost for i in own) for x in runs)
    columns, rows, _ = find_backend("wgpu").render(program)[own[0]].grid
    note = f"{seconds / 2 * 1e6:.0f} µs a layer, {columns * rows:,} workgroups"
    return _of_copy(what, program.nbytes(BufferKind.STATE), seconds, None, note)


def _largest_temporary() -> Figure:
    with Session("smollm2-135m", seq=LONG, isolate=False) as session:
        buffers = session.compile().program.buffers
    largest = max(x.type.nbytes for x in buffers if x.kind is BufferKind.TEMPORARY)
    what = f"Largest temporary in SmolLM2-135M's prefill of {LONG:,}"
    return Figure(
        what, largest / 1e6, "MB", 4 * LONG**2 / 1e6, beside="the target is one head's scores"
    )


def _of_copy(what: str, nbytes: int, seconds: float, target: float | None, note: str) -> Figure:
    rate, copy = nbytes / seconds, _copy_rate()
    beside = f"{note}; {rate / 1e9:,.0f} GB/s against a copy's {copy / 1e9:,.0f}"
    return Figure(what, 100 * rate / copy, "%", target, at_most=False, beside=beside)


def _seconds(work: Callable[..., Value], arrays: list[Array], expected: Array) -> float:
    """Between two timestamps, if its result is right. One short kernel at a time leaves a card
    too idle to raise its clocks, so a long one runs first."""
    executable, outputs = _run(work, arrays)
    if not (error := relative_error(outputs, {"result": expected})) <= EXACT:
        raise SystemExit(f"a matmul has an error of {error:.2g}")
    _median_seconds(_heavy_load(), 2)
    return _median_seconds(executable, 0.5)


@cache
def _heavy_load() -> Executable:
    return _run(Value.matmul, list(np.random.default_rng(0).random((2, SIDE, SIDE), np.float32)))[0]


def _run(work: Callable[..., Value], arrays: list[Array]) -> tuple[Executable, dict[str, Array]]:
    graph = trace(work, [Type(x.shape) for x in arrays])
    program = compile_graph(graph, CompileProfile(), "prefill", device().adapter.target).program
    executable = device().load(rendered(program), device().allocate_state({}))
    return executable, executable.run({f"x{i}": x for i, x in enumerate(arrays)})


def _median_seconds(executable: Executable, duration: float) -> float:
    spans, deadline = list[float](), time.perf_counter() + duration
    while time.perf_counter() < deadline:
        if (span := executable.time_device()) is None:
            raise SystemExit("these rows need an adapter with timestamps")
        spans.append(span)
    return statistics.median(spans)


def _shaders(loaded: Loaded) -> set[str]:
    return {source.text for source in find_backend("wgpu").render(loaded.compilation.program)}
