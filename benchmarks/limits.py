"""Files past a limit are refused at once, and below the limits cost grows with the nodes.

Usage: python -m benchmarks.limits [refusals | growth]    Exits with 1 if a target is missed.

Each figure is of a whole `rlx-studio inspect --json`, start-up included: the CPU time of its
process, and the peak resident memory of that and its worker together.
"""

import json
import os
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import psutil
from onnx.helper import make_function, make_graph, make_model, make_node, make_opsetid

from benchmarks.figure import Figure, print_table
from rlx_studio import limits
from rlx_studio.files import bundled

MAX_SECONDS, MAX_MEGABYTES = 2, 500
FEWEST, FEW, MANY = 100, 10_000, 100_000
MAX_GROWTH = 1.5 * MANY / FEW
"""Of what a graph costs beyond the smallest one. Quadratic growth would be 100."""

_WIDTH = 16
_NODES_IN_A_LLAMA_LAYER = 25


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    message: str


def cost(file: Path) -> Cost:
    model = ["tiny-llama", "--profile", file] if file.suffix == ".toml" else [file]
    command = [sys.executable, "-m", "rlx_studio", "inspect", *model, "--backend=numpy", "--json"]
    with tempfile.TemporaryFile("w+") as errors:
        seconds, peak = 0.0, 0
        process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=errors)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                seconds = sum(process.cpu_times()[:2])
                peak = max(peak, sum(x.memory_info().rss for x in [process, *process.children()]))
            time.sleep(0.02)
        errors.seek(0)
        return Cost(seconds, peak / 1e6, errors.read().strip())


def onnx_file(
    folder: Path, nodes: list[onnx.NodeProto], functions: list[onnx.FunctionProto] | None = None
) -> Path:
    """It takes `v0`. What else no node gives is a weight: a matrix if it is named `w`."""
    given = {"v0", *(name for node in nodes for name in node.output)}
    names = dict.fromkeys(name for node in nodes for name in node.input if name not in given)
    noise = np.random.default_rng(0).random
    weights = [
        onnx.numpy_helper.from_array(noise((_WIDTH,) * (2 if x[0] == "w" else 1), np.float32), x)
        for x in names
    ]
    ends = (
        [onnx.helper.make_tensor_value_info(x, onnx.TensorProto.FLOAT, [1, _WIDTH])]
        for x in ("v0", nodes[-1].output[0])
    )
    model = make_model(make_graph(nodes, "g", *ends, weights), functions=functions)
    model.opset_import.append(make_opsetid("own", 1))
    onnx.save(model, path := folder / "model.onnx")
    return path


def onnx_chain(folder: Path, count: int) -> Path:
    """Pointwise ops end to end, which all invite one kernel."""
    ops = ("Tanh", "Neg", "Sin")
    return onnx_file(
        folder, [make_node(ops[i % 3], [f"v{i}"], [f"v{i + 1}"]) for i in range(count)]
    )


def onnx_blocks(folder: Path, count: int) -> Path:
    """Residual blocks with no scopes, so that none is known to repeat another."""

    def block(i: int) -> Iterator[onnx.NodeProto]:
        yield make_node("LayerNormalization", [f"v{i}", f"gain{i}", f"shift{i}"], [f"n{i}"])
        yield make_node("MatMul", [f"n{i}", f"w{i}"], [f"p{i}"])
        yield make_node("Add", [f"p{i}", f"bias{i}"], [f"q{i}"])
        yield make_node("Relu", [f"q{i}"], [f"r{i}"])
        yield make_node("Add", [f"v{i}", f"r{i}"], [f"v{i + 1}"])

    return onnx_file(folder, [node for i in range(count // 5) for node in block(i)])


def onnx_fan(folder: Path, count: int) -> Path:
    """Projections of one activation, summed, as an export of a mixture of experts has them."""
    products = [make_node("MatMul", ["v0", f"w{i}"], [f"p{i}"]) for i in range(count // 2)]
    sums = [make_node("Add", [f"v{i}", f"p{i}"], [f"v{i + 1}"]) for i in range(count // 2)]
    return onnx_file(folder, products + sums)


def rlx_graph(folder: Path, count: int) -> Path:
    """Matmuls that all read one weight, each with its activation."""
    shape = {"dims": [{"Static": _WIDTH}] * 2, "dtype": "F32"}
    ops: list[tuple[object, list[int]]] = [
        ({"Param": {"name": "w"}}, []),
        ({"Input": {"name": "x"}}, []),
    ]
    for last in range(1, count - 1, 2):
        ops += [("MatMul", [last, 0]), ({"Activation": "Relu"}, [last + 1])]
    nodes = [{"id": i, "op": op, "inputs": x, "shape": shape} for i, (op, x) in enumerate(ops)]
    return _text(folder / "graph.json", json.dumps({"nodes": nodes, "outputs": [len(ops) - 1]}))


def llama_config(folder: Path, count: int) -> Path:
    config = json.loads((bundled("sample_models") / "tiny-llama" / "config.json").read_text())
    config["num_hidden_layers"] = count // _NODES_IN_A_LLAMA_LAYER
    return _text(folder / "config.json", json.dumps(config))


def doubling_functions(folder: Path) -> Path:
    """Each calls the one before it twice, so that a small file inlines to a billion nodes."""
    opsets = [make_opsetid("", 18), make_opsetid("own", 1)]
    functions = [make_function("own", "f0", "a", "c", [make_node("Neg", "a", "c")], opsets)]
    for i in range(30):
        twice = [make_node(f"f{i}", x, y, domain="own") for x, y in ("ab", "bc")]
        functions.append(make_function("own", f"f{i + 1}", "a", "c", twice, opsets))
    return onnx_file(folder, [make_node("f30", ["v0"], ["y"], domain="own")], functions)


def huge_constant(folder: Path) -> Path:
    shape = make_node("Constant", [], ["s"], value_ints=[2**30, _WIDTH])
    filled = make_node("ConstantOfShape", ["s"], ["c"])
    return onnx_file(folder, [shape, filled, make_node("Add", ["v0", "c"], ["y"])])


def gguf_file(folder: Path, tensors: int, items: int) -> Path:
    """A header with one list of strings, and then a gigabyte of zeros: empty strings, all valid."""
    header = struct.pack("<4sIQQQ1sIIQ", b"GGUF", 3, tensors, 1, 1, b"k", 9, 8, items)
    (path := folder / "model.gguf").write_bytes(header)
    return _grown(path, 2**30)


def _text(path: Path, text: str) -> Path:
    path.write_text(text)
    return path


def _grown(path: Path, size: int) -> Path:
    path.touch()
    os.truncate(path, size)
    return path


def _nested_last(folder: Path) -> Path:
    filler, depth = '"a\\n", ' * (limits.TEXT_BYTES.most // 8), limits.NESTING.most + 1
    return _text(folder / "config.json", f"[{filler}{'[' * depth}{']' * depth}]")


GROWTH = {
    "ONNX, one pointwise chain": onnx_chain,
    "ONNX, residual blocks with no scopes": onnx_blocks,
    "ONNX, matmuls of one activation": onnx_fan,
    "RLX graph, matmuls with one weight": rlx_graph,
    "LLaMA config, many layers": llama_config,
}
REFUSALS: dict[str, tuple[limits.Limit, Callable[[Path], Path]]] = {
    "A profile of 1 GiB": (limits.PROFILE_BYTES, lambda x: _grown(x / "a.toml", 2**30)),
    "A config of 1 GiB": (limits.TEXT_BYTES, lambda x: _grown(x / "config.json", 2**30)),
    "A config of 112 MiB, too deep at its end": (limits.NESTING, _nested_last),
    "A config of a billion layers": (
        limits.LAYERS,
        lambda x: llama_config(x, _NODES_IN_A_LLAMA_LAYER * 10**9),
    ),
    "An RLX graph of 500,000 nodes": (limits.NODES, lambda x: rlx_graph(x, 500_000)),
    "An ONNX file of 500,000 nodes": (limits.NODES, lambda x: onnx_chain(x, 500_000)),
    "ONNX functions that make a billion nodes": (limits.NODES, doubling_functions),
    "An ONNX constant of 64 GiB": (limits.HOST_VALUES, huge_constant),
    "A GGUF file of a billion tensors": (limits.TENSORS, lambda x: gguf_file(x, 10**9, 0)),
    "A GGUF list of 100 million items": (limits.LIST_ITEMS, lambda x: gguf_file(x, 0, 10**8)),
}


def refusals(folder: Path) -> Iterator[Figure]:
    for name, (limit, write) in REFUSALS.items():
        seconds, megabytes, message = cost(write(folder))
        if str(limit.most) not in message.replace(",", ""):
            raise SystemExit(f"{name} was not refused by the limit of {limit}: {message}")
        yield Figure(name, seconds, "s", MAX_SECONDS)
        yield Figure(name, megabytes, "MB", MAX_MEGABYTES)


def growth(folder: Path) -> Iterator[Figure]:
    for name, write in GROWTH.items():
        times, peaks, messages = zip(
            *(cost(write(folder, n)) for n in (FEWEST, FEW, MANY)), strict=True
        )
        if any(messages):
            raise SystemExit(f"{name}: {max(messages)}")
        for (least, few, many), unit in ((times, "s"), (peaks, "MB")):
            beside = f"{least:.1f}, {few:.1f} and {many:.1f} {unit}"
            yield Figure(name, (many - least) / (few - least), "×", MAX_GROWTH, beside=beside)


def main() -> int:
    parts = [x for x in (refusals, growth) if x.__name__ in sys.argv[1:]] or [refusals, growth]
    with tempfile.TemporaryDirectory() as folder:
        figures = [figure for part in parts for figure in part(Path(folder))]
    print_table(figures)
    return int(not all(figure.met for figure in figures))


if __name__ == "__main__":
    sys.exit(main())
