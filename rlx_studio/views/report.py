"""One HTML page of a compilation, which asks nothing of any other file or host."""

import html
import io

from rich.color import parse_rgb_hex
from rich.console import Console, Group, RenderableType
from rich.terminal_theme import TerminalTheme
from rich.text import Text

from rlx_studio.compiler.compilation import Compilation
from rlx_studio.lab.measurement import Measurement
from rlx_studio.lab.studies.ablation import Ablation
from rlx_studio.models.model import Workload
from rlx_studio.views import dumps
from rlx_studio.views.svg import graph_svg
from rlx_studio.views.text import plain
from rlx_studio.views.tuning.ablation import ablation_table

_COLUMNS = 116
_HUES = ("1f2933", "c0282d", "14753f", "8f5c00", "1c5fc2", "7a3fc4", "0a6e7a", "9aa5b1")
_COLOURS = TerminalTheme((255, 255, 255), parse_rgb_hex(_HUES[0]), list(map(parse_rgb_hex, _HUES)))
_STYLE = """
body { margin: 2rem; color: #1f2933; background: #fff; font-family: system-ui, sans-serif }
h1 small { color: #52606d; font-size: 1rem; font-weight: normal }
h2 { margin: 2rem 0 .6rem; border-bottom: 1px solid #d9dee5; font-size: 1.1rem }
nav a { margin-right: 1rem; color: #1c5fc2 }
main { display: flex; flex-wrap: wrap; gap: 0 3rem }
main > * { min-width: 0 }
#graph { flex: 1 1 26rem }
pre { margin: 0; overflow-x: auto; font: 13px/1.45 "DejaVu Sans Mono", Menlo, Consolas, monospace }
svg { max-width: 100%; height: auto }
"""


def report_html(
    compilation: Compilation,
    workload: Workload,
    measurement: Measurement | None = None,
    ablation: Ablation | None = None,
) -> str:
    step = dumps.summary(measurement) if measurement else Text("Nothing was run.")
    parts: dict[str, RenderableType | None] = {
        "Step": Group(step, Text(dumps.fusion_totals(compilation))),
        "Kernels": dumps.kernel_table(compilation, measurement, workload.past),
        "Gains": ablation_table(ablation) if ablation else None,
        "Decisions": dumps.fusion_dump(compilation),
        "Memory": dumps.memory_dump(compilation),
        "Profile": Text(compilation.profile.to_toml_str()),
    }
    sections = {title: _preformatted(part) for title, part in parts.items() if part is not None}
    heat = measurement if measurement and measurement.launch_ms else None
    svg = graph_svg(compilation, "fusion", measurement=heat)
    name = html.escape(plain(compilation.hir.name))
    links = "".join(f'<a href="#{title.lower()}">{title}</a>' for title in (*sections, "Graph"))
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<link rel="icon" href="data:,">
<title>{name} · RLX Studio</title>
<style>{_STYLE}</style>
<h1>{name} <small>{html.escape(str(workload))}</small></h1>
<nav>{links}</nav>
<main>
<div>{"".join(map(_section, sections, sections.values()))}</div>
{_section("Graph", svg[svg.index("<svg") :])}
</main>
</html>
"""


def _section(title: str, content: str) -> str:
    return f'<section id="{title.lower()}"><h2>{title}</h2>{content}</section>\n'


def _preformatted(renderable: RenderableType) -> str:
    console = Console(file=io.StringIO(), width=_COLUMNS, record=True, highlight=False)
    console.print(renderable)
    return console.export_html(theme=_COLOURS, inline_styles=True, code_format="<pre>{code}</pre>")
