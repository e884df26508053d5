"""The dumps pane, with tabs for the decisions, the WGSL, the memory and the model's plan."""

from rich.text import Text
from textual.containers import VerticalScroll
from textual.widgets import Static

from rlx_studio.compiler.compilation import Compilation
from rlx_studio.models.model import Model
from rlx_studio.tui.panes.memory_tab import MemoryTab
from rlx_studio.tui.panes.site_list import SiteList
from rlx_studio.tui.panes.source_tab import SourceTab
from rlx_studio.tui.widgets.pane import Pane
from rlx_studio.views.tables.plan import narrow_plan_dump


class DumpsPane(Pane):
    def __init__(self, number: int, model: Model) -> None:
        self.fusion, self.source, self.memory = SiteList(), SourceTab(), MemoryTab()
        plan = model.plan()
        absent = Text("Only a decoder with a config has an execution plan.", "dim")
        tabs = {
            "Fusion dump": self.fusion,
            "WGSL": self.source,
            "Memory": self.memory,
            "Plan": VerticalScroll(Static(narrow_plan_dump(plan) if plan else absent)),
        }
        super().__init__(number, tabs, id="dumps")

    def show(self, compilation: Compilation) -> None:
        decisions = compilation.folded.repeated_decisions
        self.fill(self.fusion, lambda: self.fusion.show(decisions, compilation.log))
        self.fill(self.memory, lambda: self.memory.show(compilation))
