"""A profile's keys, declared once. Files, `--set`, help and forms all read these."""

# `_setting` is `dataclasses.field` by another name, so it is a safe default.
# ruff: noqa: RUF009

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, fields, is_dataclass
from enum import StrEnum
from typing import Any, TypeVar

from rlx_studio.errors import StudioError, unknown
from rlx_studio.ir.arithmetic import Arithmetic

FieldValue = bool | StrEnum | int | float
_V = TypeVar("_V", bound=FieldValue)


class FusionPolicy(StrEnum):
    DIRECT = "direct"
    FUSABLE = "fusable"


class FusionTarget(StrEnum):
    AUTO = "auto"
    CPU = "cpu"
    METAL = "metal"
    MLX = "mlx"
    CUDA = "cuda"
    ROCM = "rocm"
    WGPU = "wgpu"
    TPU = "tpu"


class ComputePrecision(StrEnum):
    F32 = "f32"
    F16 = "f16"
    BF16 = "bf16"


class MixedPrecision(StrEnum):
    NONE = "none"
    AUTO = "auto"


def _setting(default: _V, *, effect: str, upstream: str) -> _V:
    return field(default=default, metadata={"effect": effect, "upstream": upstream})


@dataclass(frozen=True)
class FusionSettings:
    policy: FusionPolicy = _setting(
        FusionPolicy.DIRECT,
        effect="direct: blocks emit norms, RoPE and attention whole. fusable: they emit"
        " primitives for the rules to find. The MIR differs; the kernels usually do not.",
        upstream="Affects three block types that its stock flows never emit.",
    )
    target: FusionTarget = _setting(
        FusionTarget.AUTO,
        effect="Whose rules to follow, never which device to run on; auto means wgpu. An"
        " elementwise chain holds up to 32 ops, but cpu keeps chains apart. tpu has no AddNorm;"
        " cuda, rocm and tpu have no GemvGateUpGlu.",
        upstream="auto follows the device, and a real backend's own op list decides the passes.",
    )
    assert_clean: bool = _setting(
        False,
        effect="The compile fails if any site is declined.",
        upstream="Panics on any miss, and counts a matmul without a bias as one.",
    )
    skip: bool = _setting(
        False,
        effect="Turns off every class that joins, places or recognises ops.",
        upstream="Ops that the direct policy emitted whole stay whole.",
    )


@dataclass(frozen=True)
class PassSettings:
    dce: bool = _setting(
        True,
        effect="Removes the nodes that no output and no cache needs.",
        upstream="Controls an extra sweep only; fusion ends with one regardless.",
    )
    constant_folding: bool = _setting(
        True,
        effect="Pointwise and layout ops on weights and constants alone run once, on the host.",
        upstream="Folds constants, but never weights.",
    )
    verbose: bool = _setting(
        False,
        effect="Each pass reports what it did.",
        upstream="Has no effect in 0.2.2.",
    )


@dataclass(frozen=True)
class PrecisionSettings:
    compute: ComputePrecision = _setting(
        ComputePrecision.F32,
        effect="Matrix weights are stored in this format and widened as they load. Sums stay f32."
        " A quantised GGUF weight keeps its own format.",
        upstream="Reads bf16 as f16, and no backend acts on either in 0.2.2.",
    )
    mixed: MixedPrecision = _setting(
        MixedPrecision.NONE,
        effect="auto: the tensors between kernels are rounded to f16, and stored so where the"
        " adapter has it. Caches and outputs stay f32.",
        upstream="Also computes every interior op in f16, so it rounds differently.",
    )


def _unfuse_regions() -> bool:
    return _setting(
        False,
        effect="Keeps the ops of elementwise chains apart, on every device.",
        upstream="The same; later releases keep them apart by default, except on TPU.",
    )


@dataclass(frozen=True)
class MetalSettings:
    skip_fusion: bool = _setting(
        False,
        effect="Acts as fusion.skip when fusion.target is metal, or is auto on a Metal adapter.",
        upstream="Has no effect.",
    )
    unfuse_regions: bool = _unfuse_regions()


@dataclass(frozen=True)
class CpuSettings:
    unfuse_regions: bool = _unfuse_regions()


@dataclass(frozen=True)
class BackendSettings:
    metal: MetalSettings = MetalSettings()
    cpu: CpuSettings = CpuSettings()


@dataclass(frozen=True)
class Settings:
    """All of a profile that upstream reads."""

    fusion: FusionSettings = FusionSettings()
    passes: PassSettings = PassSettings()
    precision: PrecisionSettings = PrecisionSettings()
    backend: BackendSettings = BackendSettings()


class WeightStorage(StrEnum):
    AS_LOADED = "as_loaded"
    Q8_0 = "q8_0"
    Q4_0 = "q4_0"
    F16 = "f16"
    Q6_K = "q6_k"
    Q5_1 = "q5_1"
    Q5_K = "q5_k"
    Q5_0 = "q5_0"
    Q4_1 = "q4_1"
    Q4_K = "q4_k"


class ScaleChoice(StrEnum):
    RANGE = "range"
    FITTED = "fitted"


class ActivationStorage(StrEnum):
    FLOAT = "float"
    INT8 = "int8"


def _own(default: _V, effect: str, limits: tuple[float, float] | None = None) -> _V:
    facts = {"effect": effect, "upstream": "Works in Studio only.", "limits": limits}
    return field(default=default, metadata=facts)


@dataclass(frozen=True)
class StorageSettings:
    weights: WeightStorage = _own(
        WeightStorage.AS_LOADED,
        "Float matrices whose rows are whole blocks are quantised as they load."
        " storage.weights@PATTERN sets the format of the weights that a glob matches.",
    )
    activations: ActivationStorage = _own(
        ActivationStorage.FLOAT,
        "int8: what a matmul by weights reads is stored in blocks of 32 codes and a scale."
        " Sums stay f32.",
    )
    scales: ScaleChoice = _own(
        ScaleChoice.RANGE,
        "range: a block's scale comes from its extreme values. fitted: it is searched for the"
        " least squared error, which is slower to load. The K formats are always fitted.",
    )


@dataclass(frozen=True)
class SamplingSettings:
    on_device: bool = _own(
        False,
        "A decoder's step also picks the next token. Any temperature above 0 implies this.",
    )
    temperature: float = _own(0.0, "Divides the logits before the draw; 0 is greedy.", (0, 100))
    top_k: int = _own(0, "Draws among this many of the likeliest tokens; 0 is all.", (0, 1024))
    top_p: float = _own(
        1.0,
        "Draws among the fewest candidates that hold this share of the candidates' mass."
        " Without top_k, the candidates are the likeliest 64.",
        (0.001, 1),
    )
    seed: int = _own(0, "With the position, it decides each draw.", (0, 2**31 - 1))


@dataclass(frozen=True)
class ArithmeticSettings:
    matmul: Arithmetic = _own(
        Arithmetic.F32,
        "f16: a matmul, convolution or attention of more than four rows rounds its operands to"
        " f16, which tensor cores need. int8: the same, and a matmul by weights reads both"
        " operands in blocks of integer codes. Sums stay f32.",
    )


@dataclass(frozen=True)
class OwnSettings:
    """What a file keeps under `[studio]`."""

    storage: StorageSettings = StorageSettings()
    arithmetic: ArithmeticSettings = field(default=ArithmeticSettings(), kw_only=True)
    sampling: SamplingSettings = SamplingSettings()


@dataclass(frozen=True)
class Field:
    key: str
    """Its dotted path, both in a file and on a profile."""
    choices: tuple[FieldValue, ...]
    default: FieldValue
    effect: str
    """What it does in Studio."""
    upstream: str
    """How upstream RLX differs."""
    limits: tuple[float, float] | None = None
    """For a number, which has no `choices`: the least and the most that it may be."""

    def parse(self, given: object) -> FieldValue:
        """The choice that `given` is or spells, in any letter case."""
        if self.limits:
            return self._number(given, *self.limits)
        choices = {spell(choice): choice for choice in self.choices}
        if spell(given) not in choices:
            *others, last = choices
            raise StudioError(f"{self.key} must be {', '.join(others)} or {last}, not {given!r}")
        return choices[spell(given)]

    def _number(self, given: object, least: float, most: float) -> FieldValue:
        whole = isinstance(self.default, int)
        with suppress(ValueError):
            if least <= (number := (int if whole else float)(spell(given))) <= most:
                return number
        kind = "a whole number" if whole else "a number"
        raise StudioError(f"{self.key} must be {kind} from {least} to {most}, not {given!r}")


def spell(value: object) -> str:
    """A value as `--set` takes it."""
    return str(value).strip().lower()


def _declared(section: Any, prefix: str = "") -> Iterator[Field]:
    for member in fields(section):
        key, default = prefix + member.name, getattr(section, member.name)
        if is_dataclass(default):
            yield from _declared(default, f"{key}.")
        else:
            choices = tuple(type(default)) if isinstance(default, StrEnum) else (False, True)
            yield Field(
                key, () if member.metadata.get("limits") else choices, default, **member.metadata
            )


FIELDS = tuple(_declared(Settings()))
"""Upstream's 12."""

OWN_FIELDS = tuple(_declared(OwnSettings()))

LOSSY_SETTINGS = (
    ("precision.compute", "f16"),
    ("precision.compute", "bf16"),
    ("arithmetic.matmul", "f16"),
    ("precision.mixed", "auto"),
    ("storage.weights", "q8_0"),
    ("storage.weights", "q4_0"),
    ("storage.activations", "int8"),
    ("arithmetic.matmul", "int8"),
)
"""Those that round, in the order that `tune` tries them."""

_BY_KEY = {entry.key: entry for entry in FIELDS + OWN_FIELDS}


def plain_key(key: str) -> str:
    """A key as upstream spells it: `Constant-Folding` can only mean `constant_folding`."""
    return key.strip().lower().replace("-", "_")


def find_field(key: str) -> Field:
    if found := _BY_KEY.get(plain_key(key)):
        return found
    raise unknown("profile key", key, _BY_KEY)
