"""Router settings of a mixture of experts, read from its config."""

from rlx_studio.flow.decoder.specs import ExpertGroups, MixtureSpec, RouterSpec
from rlx_studio.models.families.decoders.config_reader import ConfigReader
from rlx_studio.models.files.config import Config

MAX_EXPERTS = 2**16


def router(read: ConfigReader, index: int, count_key: str) -> RouterSpec:
    """The best `num_experts_per_tok` of a softmax."""
    experts = read.config.size(count_key, most=MAX_EXPERTS)
    return RouterSpec(
        key=f"{read.prefix(index)}.mlp.gate.weight",
        experts=experts,
        chosen=read.config.size("num_experts_per_tok", most=experts),
        normalise=read.config.flag("norm_topk_prob"),
    )


def mixture(
    read: ConfigReader, index: int, router: RouterSpec, shared_experts: int = 0
) -> MixtureSpec:
    """Shared experts are as wide as the others, and are stored as one FFN."""
    size = read.config.size("moe_intermediate_size")
    return MixtureSpec(
        router=router,
        experts=read.ffn(index, "mlp.experts", size),
        shared=read.ffn(index, "mlp.shared_experts", size * shared_experts)
        if shared_experts
        else None,
    )


def expert_groups(config: Config, router: RouterSpec, judged_by: int) -> ExpertGroups | None:
    """None if every group is kept."""
    count = config.size("n_group", 1)
    kept = config.size("topk_group", count, most=count)
    if kept == count:
        return None
    if router.experts % count or router.experts // count < judged_by:
        reason = f"the {router.experts} experts must form equal groups of {judged_by} or more"
        raise config.refusal("n_group", reason)
    if kept * router.experts // count < router.chosen:
        raise config.refusal("topk_group", f"those groups must hold {router.chosen} experts")
    return ExpertGroups(count, kept, judged_by)
