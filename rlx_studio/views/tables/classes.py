"""A fusion class in words."""

from collections.abc import Sequence

from rich.text import Text

from rlx_studio.compiler.layers.folded import RepeatedDecision
from rlx_studio.lab.studies.ablation import ClassGain
from rlx_studio.profile.compile_profile import CompileProfile
from rlx_studio.profile.registry import FusionClass
from rlx_studio.sanitise import plain
from rlx_studio.views.tables.decisions import class_title, status_counts
from rlx_studio.views.tables.switches import switch_phrases


def describe_class(
    entry: FusionClass,
    profile: CompileProfile,
    sites: Sequence[RepeatedDecision],
    gain: Text | None = None,
) -> Text:
    """Its meaning and its caveats, what it did here, and what it gained if that was measured."""
    meaning = Text(entry.meaning)
    if entry.needs:
        meaning.append(f" Needs {', '.join(map(class_title, entry.needs))}.")
    if entry.lossy:
        meaning.append(" Changes values.", "yellow")
    lines = [Text(class_title(entry.id), "bold"), meaning]
    if entry.substitute:
        lines.append(Text(entry.substitute, "yellow"))
    if gain:
        lines.append(Text.assemble(("Measured gain: ", "cyan"), gain))
    if entry.pattern:
        speedup = f"{entry.pattern.estimated_speedup:g}× for these ops, on any device"
        lines.append(Text.assemble(("Upstream's constant: ", "cyan"), speedup))
    if sites:
        lines.append(Text(status_counts(sites), "dim"))
    lines += [Text(f"* {plain(phrase)}", "yellow") for phrase in exceptions(entry, profile)]
    return Text("\n").join(lines)


def exceptions(entry: FusionClass, profile: CompileProfile) -> list[str]:
    """Its switches that hold in one phase, or at some sites."""
    own = ((switch, on) for switch, on in profile.switches if switch.class_id == entry.id)
    return switch_phrases((switch, on) for switch, on in own if switch.phase or switch.site)


def gain_in_brief(row: ClassGain | None) -> Text:
    """As a share of the step without the class."""
    if row is None or row.change is None:
        return Text("✗", "red") if row and row.failure else Text()
    if not row.change.measurable:
        return Text("=", "dim")
    share = row.gain_ms / row.change.baseline_ms
    percent = f"{share:+.{int(abs(share) < 0.1)}%}".replace("-", "−")
    return Text(percent, "green" if share > 0 else "red")
