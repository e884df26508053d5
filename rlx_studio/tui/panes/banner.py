"""The banner under the header: faults, a study's progress or finding, and edits since the pin."""

from collections.abc import Iterable, Iterator

from rich.text import Text
from textual.widgets import Static

from rlx_studio.lab.profile_history import ProfileHistory
from rlx_studio.sanitise import plain
from rlx_studio.tui.keys import key_of
from rlx_studio.tui.state.compile_loop import CompileLoop
from rlx_studio.tui.state.studies import Studies
from rlx_studio.views.tables.switches import changes
from rlx_studio.views.text import bar, line

_BAR_WIDTH = 12
_MAX_MISFITS = 2


class Banner(Static):
    def show(
        self, loop: CompileLoop, history: ProfileHistory, studies: Studies, refusals: Iterable[str]
    ) -> None:
        lines = [Text(f"✗ {plain(refusal)}", "red") for refusal in refusals if refusal]
        lines += [*_trouble(loop), *_study(studies, history)]
        if history.pinned and (differences := changes(history.pinned, history.profile)):
            lines.append(line(f"Since the pin: {', '.join(differences)}", "cyan"))
        self.display = bool(lines)
        if (content := Text("\n").join(lines)) != self.content:
            self.update(content)


def _trouble(loop: CompileLoop) -> Iterator[Text]:
    if loop.script_error:
        yield Text(f"✗ {loop.script_error} (showing the last version that opened)", "red")
    if loop.failure:
        yield Text(f"✗ {loop.failure} (r tries again; your edits are kept)", "red")
    if loop.compiled and loop.compiled.failed_check and not loop.compiled_is_stale:
        yield Text(f"✗ {loop.compiled.failed_check}", "red")
    if loop.compiled and (misfits := loop.compiled.misfits):
        shown, rest = misfits[-_MAX_MISFITS:], misfits[:-_MAX_MISFITS]
        yield from (Text(f"! {plain(message)}", "yellow") for message in shown)
        if rest:
            yield Text(f"! and {len(rest)} more that `check` lists", "yellow")
    if loop.no_adapter:
        yield Text(f"! Running on the NumPy backend: {loop.no_adapter}", "yellow")


def _study(studies: Studies, history: ProfileHistory) -> Iterator[Text]:
    if running := studies.running:
        fraction, message, _ = running.progress
        done = bar(fraction, _BAR_WIDTH).rstrip()
        yield Text.assemble(
            (f"{running.name} ", "bold"),
            (done, "magenta"),
            ("─" * (_BAR_WIDTH - len(done)), "dim"),
            f" {fraction:.0%} {plain(message)}",
            (" · stopping" if running.stopping else f" · {key_of(running.name)} stops", "dim"),
        )
    elif finding := studies.finding:
        whose = "" if finding.profile in (None, history.profile) else ", of another profile"
        details = f" · {key_of('finding')} shows it"
        yield Text.assemble((f"{finding.name}{whose}: ", "bold"), finding.summary, (details, "dim"))
