"""`inspect`: the stages of a compile, which need neither weights nor an adapter."""

from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from rlx_studio.cli.options import JsonOption, ModelArgument, Setup, TargetOption
from rlx_studio.cli.output import display, note, print_json, print_text
from rlx_studio.errors import StudioError

if TYPE_CHECKING:
    from rlx_studio.compiler.compilation import Compilation
    from rlx_studio.ir.graph import Graph
    from rlx_studio.lab.session import Session

CompileStage = Literal["hir", "mir", "fusion", "kernels", "wgsl", "memory", "plan"]


def inspect(
    model: ModelArgument,
    stage: Annotated[CompileStage, Option(help="What to print.")] = "fusion",
    out: Annotated[
        Path | None,
        Option(metavar="FOLDER", help="With --stage wgsl: write each kernel there, to edit."),
    ] = None,
    target: TargetOption = None,
    *,
    setup: Setup,
    as_json: JsonOption = False,
) -> None:
    """Print one stage of a model's compile."""
    if out and stage != "wgsl":
        raise StudioError("--out writes the kernels' shaders, so it needs --stage wgsl")
    with setup.open(model, target=target) as session:
        if out:
            _print_files(session.write_kernels(out), as_json)
        elif stage == "hir":  # Even one that cannot be compiled.
            _print_graph(session.hir, as_json)
        elif stage == "plan":
            _print_plan(session, as_json)
        else:
            _print_compiled(session, stage, as_json)


def _print_files(written: dict[Path, bool], as_json: bool) -> None:
    if as_json:
        print_json({"files": [{"path": str(x), "written": y} for x, y in written.items()]})
    else:
        for path, is_new in written.items():
            print_text(str(path) if is_new else f"{path} holds an edit, and was left as it is")


def _print_plan(session: "Session", as_json: bool) -> None:
    from rlx_studio.views.tables.plan import plan_dump

    plan = session.model.plan()
    if plan is None:
        raise StudioError(f"{session.model.name} has no plan: only a decoder with a config has one")
    if as_json:
        print_json(asdict(plan))
    else:
        display(plan_dump(plan))


def _print_compiled(session: "Session", stage: CompileStage, as_json: bool) -> None:
    """The stage is printed even if fusion.assert_clean fails, since it shows why."""
    from rlx_studio.compiler.pipeline import assert_clean

    compilation = session.compile(strict=False)
    note(*compilation.log)
    if stage == "mir":
        _print_graph(compilation.mir, as_json)
    else:
        (_print_record if as_json else _print_stage)(session, compilation, stage)
    assert_clean(compilation)


def _print_graph(graph: "Graph", as_json: bool) -> None:
    from rlx_studio.cli.json_output.results import graph_record
    from rlx_studio.ir.printer import format_graph

    if as_json:
        print_json(graph_record(graph))
    else:
        print(format_graph(graph))


def _print_record(session: "Session", compilation: "Compilation", stage: CompileStage) -> None:
    from rlx_studio.cli.json_output import results

    match stage:
        case "fusion":
            print_json(results.fusion_record(compilation.decisions))
        case "kernels" | "wgsl":
            print_json(results.kernels_record(compilation.program, session.sources(compilation)))
        case "memory":
            print_json(results.memory_record(compilation.program))


def _print_stage(session: "Session", compilation: "Compilation", stage: CompileStage) -> None:
    from rlx_studio.views.tables import dumps

    match stage:
        case "fusion":
            display(dumps.fusion_dump(compilation))
        case "kernels":
            display(dumps.kernel_table(compilation, None, sources=session.sources(compilation)))
        case "wgsl":
            _print_shaders(session, compilation)
        case "memory":
            display(dumps.memory_dump(compilation))


def _print_shaders(session: "Session", compilation: "Compilation") -> None:
    """Each distinct shader once, under the launches that use it."""
    from rlx_studio.views.tables.kernels import marked

    users: dict[str, Counter[str]] = {}
    sources = session.sources(compilation)
    for launch, source in zip(compilation.program.launches, sources, strict=True):
        users.setdefault(source.text, Counter())[marked(launch.name, source.edited)] += 1
    for text, launches in users.items():
        heading = ", ".join(f"{name} ×{count}" for name, count in launches.items())
        print(f"// ==== {heading} ====\n{text.rstrip()}\n")
