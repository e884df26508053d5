"""A decoder's execution plan, as a rich renderable."""

from dataclasses import asdict
from operator import attrgetter

from rich.console import RenderableType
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
    columns = Column(no_wrap=True), Column(overflow="fold", max_width=40), Column(style="dim")
    table = Table.grid(*columns, padding=(0, 2))
    for field, meaning in _MEANINGS.items():
        table.add_row(field, _value(attrgetter(field)(plan)), meaning)
    caps = ", ".join(name for name, present in asdict(plan.fused).items() if present)
    table.add_row("fused", _value(caps or "none"), "upstream's flags for Metal and CUDA kernels")
    return table


def _value(value: object) -> Text:
    if value is None:
        return Text("unset", "dim")
    return Text(f"{value:g}" if isinstance(value, float) else str(value), "bold")
