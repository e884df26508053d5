"""`inspect` and `svg`: the stages of a compile, which need neither weights nor an adapter."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from rlx_studio.cli.options import Json, Model, Setup
from rlx_studio.cli.output import display, note, print_json
from rlx_studio.files import write_whole

if TYPE_CHECKING:
    from rlx_studio.compiler.compilation import Compilation
    from rlx_studio.lab.session import Session

Stage = Literal["hir", "mir", "fusion", "kernels", "wgsl", "memory"]


def inspect(
    model: Model,
    stage: Annotated[Stage, Option(help="What to print.")] = "fusion",
    *,
    setup: Setup,
    as_json: Json = False,
) -> None:
    """Print one stage of a model's compile."""
    with setup.open(model) as session:
        # The stage is printed even if fusion.assert_clean fails, since it shows why.
        compilation = session.compile(strict=False)
        for line in compilation.log:
            note(line)
        (_print_record if as_json else _print_stage)(session, compilation, stage)
        session.compile()


def svg(
    model: Model,
    out: Annotated[Path, Option("-o", "--out", metavar="OUT.svg", help="The file to write.")],
    stage: Annotated[Literal["hir", "mir", "fusion"], Option(help="Which graph.")] = "hir",
    *,
    setup: Setup,
    as_json: Json = False,
) -> None:
    """Draw a model's graph."""
    from rlx_studio.views.svg import graph_svg

    with setup.open(model) as session:
        compilation = session.compile()
    for line in compilation.log:
        note(line)
    write_whole(out, graph_svg(compilation, stage))
    if as_json:
        print_json({"out": str(out), "stage": stage})
    else:
        print(f"Wrote {out}.")


def _print_record(session: "Session", compilation: "Compilation", stage: Stage) -> None:
    from rlx_studio.cli import records

    match stage:
        case "hir":
            print_json(records.graph_record(compilation.hir))
        case "mir":
            print_json(records.graph_record(compilation.mir))
        case "fusion":
            print_json(records.fusion_record(compilation.decisions))
        case "kernels" | "wgsl":
            print_json(records.kernels_record(compilation.program, session.sources(compilation)))
        case "memory":
            print_json(records.memory_record(compilation.program))


def _print_stage(session: "Session", compilation: "Compilation", stage: Stage) -> None:
    from rlx_studio.ir.printer import format_graph
    from rlx_studio.views import dumps

    match stage:
        case "hir":
            print(format_graph(compilation.hir))
        case "mir":
            print(format_graph(compilation.mir))
        case "fusion":
            display(dumps.fusion_dump(compilation))
        case "kernels":
            display(dumps.kernel_table(compilation, None))
        case "wgsl":
            _print_shaders(session, compilation)
        case "memory":
            display(dumps.memory_dump(compilation))


def _print_shaders(session: "Session", compilation: "Compilation") -> None:
    """Each distinct shader once, under the launches that use it."""
    users: dict[str, Counter[str]] = {}
    sources = session.sources(compilation)
    for launch, source in zip(compilation.program.launches, sources, strict=True):
        users.setdefault(source.text, Counter())[launch.name] += 1
    for text, launches in users.items():
        heading = ", ".join(f"{name} ×{count}" for name, count in launches.items())
        print(f"// ==== {heading} ====\n{text.rstrip()}\n")
