"""Print a digest of each stage of many compiles, to show that a refactoring changed none.

    python scripts/compiler_digests.py > before.txt    # then again after the change, and diff

Each model is compiled in every phase: with its own profile, with settings that change the most, and
with each class that has a site flipped. It needs no adapter.
"""

import argparse
import hashlib
from collections.abc import Iterator

from rlx_studio.compiler.compilation import Compilation
from rlx_studio.compiler.pipeline import compile_graph
from rlx_studio.errors import StudioError
from rlx_studio.ir.backend import find_backend
from rlx_studio.ir.target import Target
from rlx_studio.lab.catalog import find_model
from rlx_studio.profile.compile_profile import CompileProfile

MODELS = ("tiny-llama", "gemma3-270m", "qwen3.5-0.8b", "minilm-l6", "resnet-50")
SETTINGS = (
    ("fusion.skip", "true"),
    ("fusion.policy", "fusable"),
    ("precision.compute", "f16"),
    ("precision.mixed", "auto"),
)
TARGET = Target(f16=True)


def digests(compilation: Compilation) -> str:
    program = compilation.program
    launches = [(x.name, x.scope, *x[3:]) for x in program.launches]
    stages = {
        "graphs": (compilation.mir.nodes, compilation.fused.nodes),
        "decisions": compilation.decisions,
        "program": (launches, program.buffers, program.outputs, program.slots, program.batches),
        "wgsl": find_backend("wgpu").render(program),
    }
    return " ".join(
        f"{name}={hashlib.sha256(repr(stage).encode()).hexdigest()[:8]}"
        for name, stage in stages.items()
    )


def compiles(name: str) -> Iterator[str]:
    model = find_model(name, random_weights=False)
    for workload in map(model.workload, ("prefill", "decode") if model.generates else (None,)):
        hir, own, phase = model.graph(workload), model.profile(workload), workload.phase
        decisions = compile_graph(hir, own, phase, TARGET).decisions
        profiles: dict[str, CompileProfile] = {"default": own}
        profiles |= {f"{key}={value}": own.with_setting(key, value) for key, value in SETTINGS}
        for class_id, site in {x.class_id: x.site for x in decisions}.items():
            flipped = not own.is_on(class_id, phase)
            profiles[class_id] = own.with_class(class_id, flipped)
            profiles[f"{class_id}@{site}"] = own.with_class(class_id, flipped, site=site)
        for label, profile in profiles.items():
            try:
                outcome = digests(compile_graph(hir, profile, phase, TARGET))
            except StudioError as error:
                outcome = str(error)
            yield f"{name} {phase} {label} {outcome}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("models", nargs="*", default=MODELS, metavar="MODEL")
    for name in parser.parse_args().models:
        print(*compiles(name), sep="\n")


if __name__ == "__main__":
    main()
