"""Edits and plug-ins, right and wrong, as a user would write them."""

from pathlib import Path

SAMPLES = Path(__file__).parents[2] / "sample_models" / "plugins"
MERGE, REWRITE = SAMPLES / "proj_residual.py", SAMPLES / "silu_by_tanh.py"
WRONG_REWRITE = REWRITE.read_text("utf-8").replace("m.x * 0.5", "m.x * 0.6")

_PROJECTION = """
@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read> w: array<f32>;
@group(0) @binding(2) var<storage, read_write> y: array<f32>;

@compute @workgroup_size(1)
fn main(@builtin(workgroup_id) id: vec3u) {
  var sum = 0f;
  for (var k = 0u; k < 99u; k++) {
    sum += x[k] * w[id.x * 99u + k];
  }
  y[id.x] = RESULT;
}
"""


def projection(generated, result="sum"):
    """The file of the oracle's LLaMA's `down_proj`, rewritten with a workgroup for each output."""
    header = generated[: generated.index("// grid:")]
    return f"{header}// grid: 48 1 1\n{_PROJECTION.replace('RESULT', result)}"


def line_of(text, word):
    return next(number for number, line in enumerate(text.splitlines(), start=1) if word in line)
