"""What each lossy option does to SmolLM2-135M-Instruct's predictions on real text.

Usage: python scripts/lossy_options.py [TOKENS]
The text is the start of the licence that Python itself ships. It goes through a cached prefill.
"""

import builtins
import sys
from dataclasses import replace

import numpy as np

from rlx_studio import CompileProfile
from rlx_studio.compiler.pipeline import compile_graph
from rlx_studio.ir.backend import find_backend, render_program
from rlx_studio.ir.types import Array
from rlx_studio.lab.numerics.error_metric import relative_error
from rlx_studio.models.open import open_model
from rlx_studio.profile.fields import LOSSY_SETTINGS
from rlx_studio.runtime.worker_state import allocate_state

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EXACT = CompileProfile()
OPTIONS = {
    f"`{key} = {value}`": EXACT.with_setting(key, value) for key, value in LOSSY_SETTINGS
} | {name: EXACT.with_class_and_needs(name) for name in ("KvCacheQuant", "HadamardRotation")}


def licence_text() -> str:
    printer = vars(builtins)["license"]
    printer._Printer__setup()
    return " ".join(" ".join(printer._Printer__lines).split())


def log_chances(logits: Array) -> Array:
    shifted = logits.astype(np.float64) - logits.max(-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(-1, keepdims=True)))


def main(count: int) -> None:
    model, device = open_model(MODEL), find_backend("wgpu").open()
    tokenizer = model.tokenizer()
    assert tokenizer
    ids = np.array([tokenizer.encode(licence_text()).ids[:count]], np.int32)
    hir = model.graph(replace(model.workload("prefill", seq=ids.size), all_logits=True))

    def logits(profile: CompileProfile) -> dict[str, Array]:
        program = compile_graph(hir, profile, "prefill", device.adapter.target).program
        program = render_program(find_backend("wgpu"), program)
        return device.load(program, allocate_state(device, [program])).run({"input_ids": ids})

    exact = logits(EXACT)
    p = log_chances(exact["logits"][0])
    print(f"{ids.size} tokens on {device.adapter}\n")
    print("| Option | Mean KL divergence (nats) | Top-1 agreement | Cost |\n|---|---|---|---|")
    for name, profile in OPTIONS.items():
        lossy = logits(profile)
        q = log_chances(lossy["logits"][0])
        divergence, agreement = (np.exp(p) * (p - q)).sum(-1), p.argmax(-1) == q.argmax(-1)
        error = relative_error(lossy, exact)
        print(
            f"| {name} | {divergence.mean():.1e} | {agreement.mean():.1%} | {error:.1e} |",
            flush=True,
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 256)
