"""What a compile leaves behind: decisions, source and memory; and the model's plan."""

from rich.text import Text
from textual.containers import VerticalScroll
from textual.widgets import Static

from rlx_studio.compiler.compilation import Compilation
from rlx_studio.models.model import Model
from rlx_studio.tui.fusion_tab import FusionTab
from rlx_studio.tui.pane import Pane
from rlx_studio.tui.source_tab import SourceTab
from rlx_studio.views.dumps import memory_dump
from rlx_studio.views.plan import narrow_plan_dump


class DumpsPane(Pane):
    def __init__(self, number: int, model: Model) -> None:
        self.fusion, self.source, self.memory = FusionTab(), SourceTab(), Static()
        plan = model.plan()
        absent = Text("Only a decoder with a config has an execution plan.", "dim")
        tabs = {
            "Fusion dump": self.fusion,
            "WGSL": self.source,
            "Memory": VerticalScroll(self.memory),
            "Plan": VerticalScroll(Static(narrow_plan_dump(plan) if plan else absent)),
        }
        super().__init__(number, tabs, id="dumps")

    def show(self, compilation: Compilation) -> None:
        self.fusion.show(compilation)
        self.memory.update(memory_dump(compilation))
