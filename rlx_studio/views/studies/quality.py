"""The results of `quality`, and the frontier that `tune --text` records."""

from collections.abc import Callable, Mapping, Sequence

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.text import Text

from rlx_studio.lab.quality.divergence import Estimate, Quality
from rlx_studio.lab.quality.outputs import OutputQuality
from rlx_studio.lab.tuning.tuner import Tuning
from rlx_studio.profile.text_evidence import FrontierPoint, TextEvidence
from rlx_studio.views.studies.cells import error, grid
from rlx_studio.views.studies.reports import evidence_table
from rlx_studio.views.tables.timing import milliseconds
from rlx_studio.views.text import bar, counted, figure, line, size

FRONTIER_HEADINGS = "weights", "step", "top-1", "KL"
FRONTIER_NOTE = "Each mix was run on the search's part of the text. Step times are rough."


def nats(kl: float) -> str:
    return f"{kl:.4f}" if kl >= 1e-3 else f"{kl:.1e}"


def percent(share: float) -> str:
    return f"{share:.1%}"


def quality_report(model: str, quality: Quality) -> RenderableType:
    def row(label: str, found: Estimate, spell: Callable[[float], str]) -> Sequence[str | Text]:
        return label, spell(found.mean), line(f"{spell(found.low)} to {spell(found.high)}", "dim")

    rows = (
        row("KL, in nats", quality.kl, nats),
        ("  in cached decode", nats(quality.decode_kl), ""),
        row("top-1 agreement", quality.top1, percent),
        row("perplexity", quality.perplexity, figure),
        row("  unquantised", quality.reference_perplexity, figure),
    )
    extent = f"{counted(quality.windows, 'window')} of {quality.window} tokens"
    return Group(
        line(f"{model} · {extent} · {quality.adapter}"),
        grid(("", "mean", "99% interval"), rows, range(1, 2)),
        _weights(quality.formats),
    )


def output_quality_report(model: str, quality: OutputQuality) -> RenderableType:
    rows = ((x.name, error(x.error), f"{x.cosine:.6f}") for x in quality.outputs)
    return Group(
        line(f"{model} · {quality.adapter}"),
        grid(("output", "error", "cosine similarity"), rows, range(1, 3)),
        _weights(quality.formats),
    )


def sensitivity_report(sensitivity: Mapping[str, float]) -> RenderableType:
    ranked = sorted(sensitivity.items(), key=lambda each: -each[1])
    rows = ((name, nats(kl), bar(kl / (ranked[0][1] or 1), 16)) for name, kl in ranked)
    return grid(("weight", "estimated KL in Q4_0", ""), rows, range(1, 2))


def mix_report(tuning: Tuning) -> RenderableType:
    evidence, on_text = tuning.profile.evidence, tuning.profile.text_evidence
    assert evidence
    assert on_text
    gain = "saves bytes" if on_text.objective == "size" else "is faster beyond noise"
    verdict = "Kept:" if tuning.improved else f"Weights as loaded: no mix within the bound {gain}."
    ending = "" if tuning.exhausted else "; a larger budget may come closer to the bound"
    return Group(
        line(f"Ran {counted(tuning.tried, 'mix', 'mixes')} in {tuning.seconds:.0f} s{ending}."),
        line(verdict, "bold"),
        *(Padding.indent(Text(move), 2) for move in tuning.moves),
        "",
        text_evidence_report(on_text),
        "",
        evidence_table(evidence),
    )


def text_evidence_report(record: TextEvidence) -> RenderableType:
    widest = max(record.max_kl, *(x.kl for x in record.frontier))
    rows = (
        (
            *frontier_cells(x),
            line(bar(x.kl / widest, 24), "green" if x.kl <= record.max_kl else "red"),
            line("chosen" if x.chosen else "", "bold"),
        )
        for x in record.frontier
    )
    return Group(
        grid((*FRONTIER_HEADINGS, "", ""), rows, range(4)),
        line(FRONTIER_NOTE, "dim"),
        Text(unseen_in_words(record)),
    )


def frontier_cells(point: FrontierPoint) -> tuple[str, str, str, str]:
    step = milliseconds(point.step_ms) if point.step_ms else "-"
    return size(point.weight_bytes), step, percent(point.top1), nats(point.kl)


def unseen_in_words(record: TextEvidence) -> str:
    mean, low, high = map(nats, record.kl)
    return (
        f"On {counted(record.tokens, 'token')} that the search did not see, the KL is {mean}"
        f" ({low} to {high}), and the bound {record.max_kl:g}. Top-1 agreement is"
        f" {percent(record.top1)}, and perplexity goes from {figure(record.reference_perplexity)}"
        f" to {figure(record.perplexity)}."
    )


def _weights(formats: Mapping[str, int]) -> Text:
    parts = ", ".join(f"{size(nbytes)} in {format}" for format, nbytes in formats.items())
    return Text(f"The weights take {size(sum(formats.values()))}{parts and ': '}{parts}.")
