"""Upstream compatibility: its rule set, and what carries over to it from a profile."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from rlx_studio.profile.compile_profile import CompileProfile
from rlx_studio.profile.fields import FIELDS, OWN_FIELDS, spell
from rlx_studio.profile.registry import CLASSES
from rlx_studio.profile.switches import Switch


class EnvironmentVariable(NamedTuple):
    """An environment variable that releases after RLX 0.2.2 read. It is set to 1."""

    name: str
    effect: str


WHEN_OFF = {
    "gemm_bias": EnvironmentVariable(
        "RLX_DISABLE_MATMUL_BIAS_FUSION", "keeps a bias and its activation out of the matmul"
    ),
    "merged_qkv": EnvironmentVariable(
        "RLX_NO_SHARED_INPUT_MATMUL", "keeps matmuls of one input apart, except gate and up"
    ),
    "merged_gate_up": EnvironmentVariable(
        "RLX_NO_WEIGHT_CONCAT_FUSION", "keeps gate and up apart, and with them q, k and v"
    ),
}
REGIONS = "elementwise_chains", "elementwise_regions"
KEEP_REGIONS = EnvironmentVariable("RLX_KEEP_ELEMENTWISE_REGIONS", "joins elementwise ops")
_NEAREST_TO_ADD_NORM = EnvironmentVariable(
    "RLX_DISABLE_RESIDUAL_LN_FUSION", "keeps an add out of a LayerNorm, but not an RMS norm"
)
"""It touches no site of `AddNorm`, whose norms are RMS norms, so it bears on no given model."""

_WITHOUT_A_SWITCH = "mat_mul_bias_gelu", "glu_act_mul", "conv_batch_norm", "conv_batch_norm_relu"
"""The other classes that upstream has a pass for. `AddNorm` is not one: upstream joins an add to
an RMS norm only if nothing else reads the sum, which in a decoder is once."""
_KEYS_THAT_ACT = "fusion.skip", "precision.mixed"
"""Those that change the kernels that upstream's later releases run."""


class UpstreamModel(NamedTuple):
    classes: frozenset[str]
    """Those that have a site in the model."""
    sidecar: str | None
    """The name of the profile that upstream looks for beside the model's weights."""


@dataclass(frozen=True)
class CarryOver:
    differences: tuple[str, ...]
    """For each key that is not at its default, what upstream does with it."""
    variables: tuple[EnvironmentVariable, ...]
    """The nearest that upstream has to the classes that are switched."""
    studio_only: tuple[str, ...]
    """The settings, switches and schedules that upstream has nothing for."""
    gain: str = ""
    """How much of a tuned gain carries over."""
    sidecar: str | None = None

    def __str__(self) -> str:
        variables = [f"{name}=1  {effect}" for name, effect in self.variables]
        sections = {
            "Where its meaning differs:": self.differences,
            "To match the classes that are switched, in releases after 0.2.2:": variables,
            "In Studio only:": self.studio_only,
        }
        lines = [f"Upstream RLX reads the {len(FIELDS)} keys and ignores [studio]."]
        if self.sidecar:
            lines.append(f"It finds the file by itself as {self.sidecar}, beside the weights.")
        for heading, entries in sections.items():
            if entries:
                lines += [heading, *(f"  {entry}" for entry in entries)]
        return "\n".join([*lines, self.gain] if self.gain else lines)


def upstream_rules(profile: CompileProfile) -> CompileProfile:
    """The profile's 12 keys, with only the fusions that upstream makes when nothing is set."""
    rules = CompileProfile()
    for entry in FIELDS:
        rules = rules.with_setting(entry.key, profile.get(entry.key))
    for class_id in (*_lacking(), *REGIONS):
        rules = rules.with_class(class_id, False)
    return rules


def carry_over(profile: CompileProfile, model: UpstreamModel | None = None) -> CarryOver:
    """With a model, it leaves out the variables that would change nothing there."""
    changed = {
        entry: f"{entry.key} = {spell(profile.get(entry.key))}"
        for entry in FIELDS + OWN_FIELDS
        if profile.get(entry.key) != entry.default
    }
    differences = [f"{changed[x]}: {x.upstream}" for x in FIELDS if x in changed]
    variables, studio_only = [], [changed[x] for x in OWN_FIELDS if x in changed]
    as_upstream = not any(map(profile.is_on, _lacking()))
    matching = set(map(Switch, (*_lacking(), *REGIONS))) if as_upstream else set()
    for switch, on in profile.switches:
        if not on and switch in map(Switch, WHEN_OFF):
            if model is None or switch.class_id in model.classes:
                variables.append(WHEN_OFF[switch.class_id])
        elif switch not in matching:
            studio_only.append(f"{switch} {'on' if on else 'off'}")
    if as_upstream and any(map(profile.is_on, REGIONS)):
        variables.append(KEEP_REGIONS)
    if profile.mix.formats:
        studio_only.append("the weight formats by scope")
    studio_only += [f"the schedule of {key}" for key, _ in profile.schedules]
    studio_only += map(str, profile.experiments)
    carried = bool(variables) or any(entry.key in _KEYS_THAT_ACT for entry in changed)
    if not (model or as_upstream or profile.is_on("add_norm")):
        variables.append(_NEAREST_TO_ADD_NORM)
    gain = _gain(profile, carried, whole=as_upstream and not studio_only)
    return CarryOver(
        tuple(differences), tuple(variables), tuple(studio_only), gain, model and model.sidecar
    )


def _lacking() -> Iterator[str]:
    """The fusions that are on by default in Studio, and that upstream has no pass for."""
    has = (*WHEN_OFF, *REGIONS, *_WITHOUT_A_SWITCH)
    return (x.id for x in CLASSES if x.kind == "fused" and x.default and x.id not in has)


def _gain(profile: CompileProfile, carried: bool, whole: bool) -> str:
    steps = profile.evidence.steps.items() if profile.evidence else ()
    gains = " and ".join(
        f"{x.gain_ms / (x.step_ms + x.gain_ms):.1%} in {phase}"
        for phase, x in steps
        if x.low_ms > 0
    )
    if not gains:
        return ""
    if whole:
        return (
            f"Every change behind its gain of {gains} carries over."
            " That was measured on Studio's kernels, and upstream has its own."
        )
    if carried:
        return f"At most a part of its gain of {gains} carries over; `tune --upstream` measures it."
    return f"None of its gain of {gains} carries over; a `bundle` keeps the changes behind it."
