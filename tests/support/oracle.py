"""The reference checkpoints, with the outputs that `transformers` computed for them."""

import json
from functools import cache
from itertools import chain
from pathlib import Path

import numpy as np

from rlx_studio import Session

CASES = Path(__file__).parent.parent / "oracle" / "cases"


class Case:
    def __init__(self, name):
        self.path = CASES / name
        self.model = next(chain(*map(self.path.glob, ("*.gguf", "*.onnx"))), self.path)
        self.inputs = dict(np.load(self.path / "inputs.npz"))
        self.expected = dict(np.load(self.path / "expected.npz"))
        self.facts = json.loads((self.path / "case.json").read_text())


@cache
def _session(name, backend):
    return Session(Case(name).model, backend=backend, isolate=False)


def session(name, profile, backend="wgpu"):
    """One for each case, so that its pipelines are built once."""
    opened = _session(name, backend)
    opened.profile = profile
    return opened
