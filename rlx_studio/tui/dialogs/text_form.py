"""The form that asks for a text to judge profiles on."""

from pathlib import Path

from rlx_studio.errors import StudioError
from rlx_studio.lab.quality.scorer import WINDOW
from rlx_studio.lab.quality.text import Text, cut_windows
from rlx_studio.lab.session import Session
from rlx_studio.tui.dialogs.base import FormDialog


def text_form(session: Session, current: Text | None) -> FormDialog[list[Text]]:
    """It answers with one text, or with none to stop judging."""

    def read(path: str) -> list[Text]:
        if not (path or current):
            raise StudioError("name a text file")
        texts = [Text.read(Path(path).expanduser())] if path else []
        for text in texts:
            cut_windows(session.model, text, WINDOW)
        return texts

    note = (
        "After each measurement, the header shows how far the profile moves the model's"
        " predictions on a sample of this text. An empty entry stops that."
    )
    return FormDialog("Judge on a text", {"file": str(current.path) if current else ""}, note, read)
