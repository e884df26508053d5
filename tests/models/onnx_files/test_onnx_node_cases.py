"""The standard's own cases for each op, through the compiler on the numpy backend."""

import re
import runpy
from pathlib import Path

import pytest

SCRIPT = runpy.run_path(str(Path(__file__).parents[3] / "scripts" / "onnx_node_cases.py"))

REFUSALS = [
    r"tensors of type (u?int2|uint(32|64)|float(4|6|8)\w+|string)",
    "to=u?int4",
    r"BitShift with an operand of type=int\d+",
    "computing with an empty tensor",
    "an input that is not a tensor",
    "an output with a sequence",
    "cannot run Optional",
    "the batch axis of opset 8",
    "training_mode=(1|True)",
    "reduction=(mul|max|min|mean)",
    "coordinate_transformation_mode=tf_crop_and_resize",
    "powers of integers, except by one constant natural number",
    "its output 'z'",
    "ceil_mode with count_include_pad and dilations",
]


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cases")
    return {
        op: {case.name: SCRIPT["attempt"](case, folder, "numpy") for case in cases}
        for op, cases in SCRIPT["cases"]().items()
    }


def passed(cases):
    return sum(outcome.verdict == "passed" for outcome in cases.values())


@pytest.mark.slow
def test_a_case_matches_or_is_refused_for_a_documented_reason(outcomes):
    refusal = re.compile(f"({'|'.join(REFUSALS)})(:|$)")
    faults = {
        name: outcome
        for cases in outcomes.values()
        for name, outcome in cases.items()
        if outcome.verdict != "passed" and not refusal.search(outcome.detail)
    }
    assert faults == {}


@pytest.mark.slow
def test_every_supported_op_passes_cases(outcomes):
    ending_in_sequences = {"SplitToSequence", *(x for x in SCRIPT["SUPPORTED"] if x[:3] == "Seq")}
    untried = {"ConcatFromSequence", *ending_in_sequences}
    assert {op for op, cases in outcomes.items() if passed(cases)} == SCRIPT["SUPPORTED"] - untried
    assert sum(map(passed, outcomes.values())) >= 980


def test_the_docs_list_exactly_the_supported_ops():
    page = (Path(__file__).parents[3] / "docs" / "onnx.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| \w.* \| (.*) \|$", page.split("## Ops")[1].split("\n## ")[0], re.M)
    assert {op for row in rows[1:] for op in row.split(", ")} == SCRIPT["SUPPORTED"]
