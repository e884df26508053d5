"""Runs the node cases that the `onnx` package generates, and prints what came of them by op.

    python scripts/onnx_node_cases.py --backend wgpu [--op Conv --op Resize] [--verbose]

A case must match, or be refused with a message. The exit status is 1 if any does neither.
"""

import argparse
import sys
import tempfile
import warnings
from collections import Counter, defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import onnx
from onnx.backend.test.runner import Runner

from rlx_studio import Session
from rlx_studio.errors import StudioError
from rlx_studio.models.readers.onnx.definitions import BY_DEFINITION
from rlx_studio.models.readers.onnx.ops import OPS

STANDARD = [name for name in OPS if onnx.defs.has(name)]
SUPPORTED = frozenset(
    {*STANDARD, *BY_DEFINITION, "Constant", "ConstantOfShape", "If", "Loop", "Range", "Scan"}
)


class Outcome(NamedTuple):
    verdict: Literal["passed", "refused", "wrong"]
    detail: str = ""


def cases(ops: Collection[str] = SUPPORTED) -> dict[str, list[Any]]:
    """The cases of a single node, by op."""
    from onnx.backend.test.case.node import collect_testcases

    by_op = defaultdict(list)
    with warnings.catch_warnings(action="ignore"):
        for case in collect_testcases():
            op = case.model.graph.node[0].op_type
            if op in ops and "_expanded" not in case.name:
                by_op[op].append(case)
    return dict(sorted(by_op.items()))


def attempt(case: Any, folder: Path, backend: str) -> Outcome:
    graph, path = case.model.graph, folder / f"{case.name}.onnx"
    onnx.save(case.model, path)
    given, wanted = ([_array(x) for x in arrays] for arrays in case.data_sets[0])
    try:
        with Session(path, backend=backend, isolate=False) as session:
            outputs = session.run({x.name: y for x, y in zip(graph.input, given, strict=True)})
    except StudioError as error:
        return Outcome("refused", str(error).removeprefix(f"{path.name}: "))
    try:
        actual = [outputs[output.name] for output in graph.output]
        Runner.assert_similar_outputs(wanted, actual, case.rtol, case.atol)
    except AssertionError as error:
        return Outcome("wrong", " ".join(str(error).split())[:240])
    return Outcome("passed")


def _array(value: Any) -> Any:
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic | float | int) else value


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="numpy")
    parser.add_argument("--op", action="append", choices=sorted(SUPPORTED), metavar="OP")
    parser.add_argument("--verbose", action="store_true", help="say why each refused case was")
    options = parser.parse_args()
    total = Counter[str]()
    with tempfile.TemporaryDirectory() as folder:
        for op, group in cases(options.op or SUPPORTED).items():
            outcomes = {case.name: attempt(case, Path(folder), options.backend) for case in group}
            verdicts = Counter(outcome.verdict for outcome in outcomes.values())
            print(f"{op}: {_summary(verdicts)}", flush=True)
            for name, (verdict, detail) in outcomes.items():
                if verdict != "passed" and (options.verbose or verdict != "refused"):
                    print(f"  {name}: {verdict}: {detail}")
            total.update(verdicts)
    print(f"In all: {_summary(total)}")
    return int(total["wrong"] > 0)


def _summary(verdicts: Counter[Any]) -> str:
    return ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common())


if __name__ == "__main__":
    sys.exit(main())
