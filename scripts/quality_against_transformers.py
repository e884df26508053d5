"""Compare the figures of `quality` on a real model with those of transformers and NumPy.

    python scripts/quality_against_transformers.py TEXT [MODEL]

Studio stores the weights in Q4_0, and transformers gets them rounded by the `gguf` package.
TEXT should fit one window of 512 tokens. Needs the `torch` extra, and exits with 1 on a mismatch.
"""

import argparse
import math
import sys
from pathlib import Path

import gguf
import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from rlx_studio import Session

TOLERANCE = 1e-3


def expected_figures(name: str, text: str) -> dict[str, float]:
    ids = AutoTokenizer.from_pretrained(name)(text, return_tensors="pt").input_ids
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).requires_grad_(False)
    exact, kind = model(ids, labels=ids), gguf.GGMLQuantizationType.Q4_0
    for values in (x.numpy() for x in model.parameters() if x.ndim == 2):
        values[...] = gguf.dequantize(gguf.quantize(values, kind), kind)
    rounded = model(ids, labels=ids)
    p, q = (x.logits[0, :-1].double().log_softmax(-1).numpy() for x in (exact, rounded))
    return {
        "kl": (np.exp(p) * (p - q)).sum(-1).mean(),
        "top1": (p.argmax(-1) == q.argmax(-1)).mean(),
        "perplexity": math.exp(rounded.loss),
        "reference_perplexity": math.exp(exact.loss),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    given = parser.parse_args()
    with Session(given.model) as session:
        session.profile = session.profile.with_setting("storage.weights", "q4_0")
        found = session.quality(given.text).result()
    if found.windows > 1:
        sys.exit(f"{given.text} takes {found.windows} windows; give a text that fits one")
    print(f"{found.tokens} predictions on {found.adapter}")
    agrees = True
    for name, theirs in expected_figures(given.model, given.text.read_text("utf-8")).items():
        ours = getattr(found, name).mean
        print(f"{name:22}Studio {ours:<12.6g}transformers {theirs:.6g}")
        agrees &= math.isclose(ours, theirs, rel_tol=TOLERANCE)
    return int(not agrees)


if __name__ == "__main__":
    sys.exit(main())
