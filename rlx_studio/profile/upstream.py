"""Upstream compatibility: the environment variables for a profile, and its Studio-only parts."""

from dataclasses import dataclass
from typing import NamedTuple

from rlx_studio.profile.compile_profile import CompileProfile
from rlx_studio.profile.fields import FIELDS, OWN_FIELDS, spell
from rlx_studio.profile.switches import Switch


class EnvironmentVariable(NamedTuple):
    """An environment variable that releases after RLX 0.2.2 read. It is set to 1."""

    name: str
    effect: str


_WHEN_OFF = {
    Switch("gemm_bias"): EnvironmentVariable(
        "RLX_DISABLE_MATMUL_BIAS_FUSION", "keeps a bias and its activation out of the matmul"
    ),
    Switch("add_norm"): EnvironmentVariable(
        "RLX_DISABLE_RESIDUAL_LN_FUSION", "keeps an add out of a LayerNorm, but not an RMS norm"
    ),
    Switch("merged_qkv"): EnvironmentVariable(
        "RLX_NO_SHARED_INPUT_MATMUL", "keeps matmuls of one input apart, except gate and up"
    ),
    Switch("merged_gate_up"): EnvironmentVariable(
        "RLX_NO_WEIGHT_CONCAT_FUSION", "keeps gate and up apart, and with them q, k and v"
    ),
}


@dataclass(frozen=True)
class CarryOver:
    differences: tuple[str, ...]
    """For each key that is not at its default, what upstream does with it."""
    variables: tuple[EnvironmentVariable, ...]
    """The nearest that upstream has to the classes that are off."""
    studio_only: tuple[str, ...]
    """The settings, switches and schedules that upstream has nothing for."""

    def __str__(self) -> str:
        variables = [f"{name}=1  {effect}" for name, effect in self.variables]
        sections = {
            "Where its meaning differs:": self.differences,
            "To match the classes that are off, in releases after 0.2.2:": variables,
            "In Studio only:": self.studio_only,
        }
        lines = [f"Upstream RLX reads the {len(FIELDS)} keys and ignores [studio]."]
        for heading, entries in sections.items():
            if entries:
                lines += [heading, *(f"  {entry}" for entry in entries)]
        return "\n".join(lines)


def carry_over(profile: CompileProfile) -> CarryOver:
    differences = [
        f"{entry.key} = {spell(profile.get(entry.key))}: {entry.upstream}"
        for entry in FIELDS
        if profile.get(entry.key) != entry.default
    ]
    variables = []
    studio_only = [
        f"{entry.key} = {spell(profile.get(entry.key))}"
        for entry in OWN_FIELDS
        if profile.get(entry.key) != entry.default
    ]
    for switch, on in profile.switches:
        if not on and switch in _WHEN_OFF:
            variables.append(_WHEN_OFF[switch])
        else:
            studio_only.append(f"{switch} {'on' if on else 'off'}")
    if profile.mix.formats:
        studio_only.append("the weight formats by scope")
    studio_only += [f"the schedule of {key}" for key, _ in profile.schedules]
    studio_only += map(str, profile.experiments)
    return CarryOver(tuple(differences), tuple(variables), tuple(studio_only))
