"""`svg`: draw a model's graph."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from rlx_studio.cli import completion
from rlx_studio.cli.options import JsonOption, ModelArgument, Setup, TargetOption
from rlx_studio.cli.output import announce_file, note, require_writable
from rlx_studio.files import write_whole


def svg(
    model: ModelArgument,
    out: Annotated[
        Path, Option("-o", "--out", metavar="OUT.svg", help="The file to write; .dot gives DOT.")
    ],
    stage: Annotated[
        Literal["hir", "mir", "fusion"] | None,
        Option(help="Which graph. Default: hir, or fusion with --heat or --against."),
    ] = None,
    scope: Annotated[str | None, Option(help="Only this one, as in layer3/self_attn.")] = None,
    unfolded: Annotated[bool, Option("--unfolded", help="Draw every layer.")] = False,
    heat: Annotated[bool, Option("--heat", help="Run it, and tint launches by time.")] = False,
    against: Annotated[
        str | None,
        Option(
            metavar="PRESET|FILE",
            help="Mark what differs from this profile.",
            autocompletion=completion.profiles,
        ),
    ] = None,
    target: TargetOption = None,
    direction: Annotated[
        Literal["tb", "lr"], Option(help="Top to bottom, or left to right, as suits a slide.")
    ] = "tb",
    *,
    setup: Setup,
    as_json: JsonOption = False,
) -> None:
    """Draw a model's graph."""
    from rlx_studio.profile import load_profile
    from rlx_studio.views.graph.layout import prepare_layout
    from rlx_studio.views.graph.svg import graph_dot, graph_svg

    require_writable(out)
    stage = stage or ("fusion" if heat or against else "hir")
    draw = graph_dot if out.suffix.lower() == ".dot" else graph_svg
    if draw is graph_svg:
        prepare_layout()
    with setup.open(model, target=target) as session:
        compilation = None if stage == "hir" else session.compile()
        if compilation:
            note(*compilation.log)
        picture = draw(
            compilation or session.hir,
            stage,
            scope=scope,
            unfolded=unfolded,
            direction=direction,
            measurement=session.measure() if heat else None,
            edited=session.edited_launches(compilation) if compilation else frozenset(),
            baseline=session.compile(load_profile(against)) if against else None,
        )
    write_whole(out, picture)
    announce_file(out, as_json, stage=stage)
