"""How far a small model with random weights may be from its unrounded reference."""

from rlx_studio.lab.class_switches import fired
from rlx_studio.lab.numerics.error_metric import EXACT

SETTINGS = {
    ("precision.compute", "f16"): 1e-2,
    ("precision.compute", "bf16"): 5e-2,
    ("precision.mixed", "auto"): 2e-2,
    ("storage.weights", "q8_0"): 5e-2,
    ("storage.weights", "q4_0"): 6e-1,
    ("storage.activations", "int8"): 1e-1,
    ("arithmetic.matmul", "f16"): 1e-2,
    ("arithmetic.matmul", "int8"): 1.5e-1,
}
CLASSES = {"kv_cache_quant": 5e-2, "sparse_attention": 5e-2}


def error_bound(compilation):
    bounds = [x for (key, value), x in SETTINGS.items() if compilation.profile.get(key) == value]
    return sum(bounds + [CLASSES.get(name, 0) for name in fired(compilation)]) or EXACT
