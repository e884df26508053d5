"""Every figure of speed that applies to this adapter, beside its target and its peers.

    python -m benchmarks.speed [--only PART]...    Exits with 1 on a miss or a wrong output.

The peers need onnxruntime and onnxruntime-ep-webgpu; on a GPU, also torch, transformers and
onnxscript.
"""

import argparse
import sys
from collections.abc import Callable, Iterable

from benchmarks import kernels, loop, steps
from benchmarks.figure import Figure, print_table
from benchmarks.loaded import device

PARTS: dict[str, Callable[[], Iterable[Figure]]] = {
    "loop": loop.cpu_figures,
    "gpu-loop": loop.gpu_figures,
    "decoder": steps.decoder_figures,
    "encoders": steps.encoder_figures,
    "matmuls": kernels.matmul_figures,
    "large-model": kernels.large_model_figures,
}
WITHOUT_A_GPU = ("loop", "decoder")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--only", action="append", choices=PARTS, metavar="PART")
    adapter, figures = device().adapter, list[Figure]()
    for part in parser.parse_args().only or (WITHOUT_A_GPU if adapter.target.software else PARTS):
        for figure in PARTS[part]():
            print(f"{figure.what}: {figure.value:.3g} {figure.unit}", file=sys.stderr)
            figures.append(figure)
    print(f"{adapter}, {adapter.driver}")
    print_table(figures)
    return int(not all(figure.met for figure in figures))


if __name__ == "__main__":
    sys.exit(main())
