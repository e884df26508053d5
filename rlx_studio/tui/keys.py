"""The keys that work in every pane. The footer, the help and the palette all read these."""

from textual.binding import Binding


def _key(key: str, action: str, meaning: str, footer: str = "") -> Binding:
    """With priority, so that keys typed straight after one find the focus where it put it."""
    early = key != "escape"
    return Binding(key, action, footer, show=bool(footer), tooltip=meaning, priority=early)


COMMANDS = (
    _key("escape", "app.back", "leave the exemplar, back to the model", "back"),
    _key("/", "search", "search the classes, or the graph from its pane", "search"),
    _key("u", "undo", "undo", "undo"),
    _key("U", "redo", "redo"),
    _key("H", "history", "go back to a profile that was tried"),
    _key("e", "export", "export the profile as a .rlx.toml", "export"),
    _key("B", "bundle", "bundle: write a folder that runs in Python or a browser"),
    _key("t", "tune", "tune: search for a faster profile; again to stop", "tune"),
    _key("a", "ablate", "ablate: measure what each class gains; again to stop", "ablate"),
    _key("v", "verify", "verify: find the error and its cause; again to stop", "verify"),
    _key("S", "sensitivity", "tint the graph by what each weight costs in quality; again to stop"),
    _key("i", "finding", "show in full what the last of those found"),
    _key("T", "text", "judge each profile on a text, by its KL and top-1 agreement"),
    _key("b", "pin", "pin this profile as the baseline, or unpin it", "pin"),
    _key("E", "edit_kernel", "edit the selected kernel; each save is checked and timed", "edit"),
    _key("X", "remove_experiment", "remove a kernel edit, a join or a cut"),
    _key("r", "rerun", "measure again"),
    _key("w", "workload", "change the phase or the shapes"),
    _key("m", "app.open_model", "open another model, or use another adapter"),
    _key("s", "svg", "save the graph's current stage as an SVG"),
    _key("R", "report", "save a report as one HTML page"),
    _key("z", "zoom", "give this pane the whole screen, or give it back", "zoom"),
    _key("d", "app.toggle_theme", "switch between the dark and the light theme"),
    _key("?", "app.help", "show the keys and the marks", "help"),
    _key("q", "app.quit", "quit", "quit"),
)


def key_of(action: str) -> str:
    return next(command.key for command in COMMANDS if command.action == action)
