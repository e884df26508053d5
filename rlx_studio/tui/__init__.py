"""The screen. It shows what `views` makes of a session's results."""

from rlx_studio.tui.main import run_tui

__all__ = ["run_tui"]
