"""A decoder's execution plan, as a rich renderable."""

from collections.abc import Iterator
from dataclasses import asdict
from operator import attrgetter

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from rlx_studio.models.plan import ExecutionPlan

_MEANINGS = {
    "family": "the kind of decoder",
    "rope": "Neox turns pairs (i, i + half); Norm turns neighbours",
    "qk_norm": "what a norm of q and k spans, if the model has one",
    "ffn_activation": "the gate of the feed-forward network",
    "memory.kind": "what is kept from step to step",
    "memory.swa_pattern": "one layer in this many sees every key",
    "memory.sliding_window": "the keys that a windowed query sees",
    "embedding_scale": "multiplies the embedding",
    "attention_scale": "replaces 1/√head_dim",
    "rope_theta_swa": "the RoPE base of windowed layers",
    "attn_logit_softcap": "caps attention scores",
    "final_logit_softcap": "caps the logits",
}


def plan_dump(plan: ExecutionPlan) -> RenderableType:
    """Each field under the name that it has in Python and in JSON."""
    table = Table.grid(Column(no_wrap=True), Column(), Column(style="dim"), padding=(0, 2))
    for row in _rows(plan):
        table.add_row(*row)
    return table


def narrow_plan_dump(plan: ExecutionPlan) -> RenderableType:
    """With each meaning under its field."""
    return Group(
        *(
            Group(Text.assemble(field, "  ", value), Padding.indent(Text(meaning, "dim"), 2))
            for field, value, meaning in _rows(plan)
        )
    )


def _rows(plan: ExecutionPlan) -> Iterator[tuple[str, Text, str]]:
    for field, meaning in _MEANINGS.items():
        yield field, _value(attrgetter(field)(plan)), meaning
    caps = ", ".join(name for name, present in asdict(plan.fused).items() if present)
    yield "fused", _value(caps or "none"), "upstream's flags for Metal and CUDA kernels"


def _value(value: object) -> Text:
    if value is None:
        return Text("unset", "dim")
    return Text(f"{value:g}" if isinstance(value, float) else str(value), "bold")
