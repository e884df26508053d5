"""CompileProfile: upstream's 12 keys and Studio's class switches, as one immutable value."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import Any, Self

from rlx_studio.errors import StudioError, unknown
from rlx_studio.files import FileVersion, bundled, read_text, write_whole
from rlx_studio.ir.target import Schedule
from rlx_studio.limits import PROFILE_BYTES
from rlx_studio.profile.adapter_sets import ANY_ADAPTER, AdapterSet
from rlx_studio.profile.evidence import Evidence
from rlx_studio.profile.experiments import Experiment, experiment_tables
from rlx_studio.profile.fields import (
    FIELDS,
    OWN_FIELDS,
    FieldValue,
    FusionPolicy,
    OwnSettings,
    Settings,
    find_field,
    plain_key,
)
from rlx_studio.profile.kernel_edit import KernelEdit
from rlx_studio.profile.reader import read_profile, read_schedule
from rlx_studio.profile.registry import find_class
from rlx_studio.profile.regrouping import KINDS, Regrouping
from rlx_studio.profile.sidecar import family_preset, sidecar_path
from rlx_studio.profile.switches import PHASES, Switch, SwitchValues, in_order, is_on, switched
from rlx_studio.profile.text_evidence import TextEvidence
from rlx_studio.profile.weight_mix import SCOPED_KEY, ScopedFormat, WeightMix

PRESETS = (
    "llama32_prefill",
    "llama32_decode",
    "qwen35_prefill",
    "qwen35_decode",
    "qwen3_prefill",
    "qwen3_decode",
    "gemma_prefill",
    "gemma_decode",
    "encoder",
    "flux2",
    "sam_encoder",
    "sam2",
    "sam2_memory_attention",
    "sam3",
    "llada2_diffusion",
)
_DEFAULT = "default"


@dataclass(frozen=True)
class CompileProfile(OwnSettings, Settings):
    switches: tuple[tuple[Switch, bool], ...] = ()
    """The classes that are switched away from what would hold anyway. See `with_class`."""
    schedules: tuple[tuple[str, Schedule], ...] = ()
    """Kernel schedules that replace the backend's own. See `with_schedule`."""
    evidence: Evidence | None = field(default=None, compare=False, repr=False)
    """What `tune` measured. It outlasts edits, so that `check` can tell what they broke."""
    _text: str = field(default="", compare=False, repr=False)
    """The file that this came from, whose comments and foreign tables an export keeps."""
    file: FileVersion | None = field(default=None, compare=False, repr=False)
    """Where it was read from, before any edits. A preset has none."""
    ignored: tuple[str, ...] = field(default=(), compare=False, repr=False)
    """The warning for each key of its text that has no effect."""
    _sets: tuple[tuple[str, AdapterSet], ...] = field(default=(), compare=False, repr=False)
    """Each kind's set as it was stored. The fields above replace the one that is in force."""
    adapter_kind: str | None = field(default=None, compare=False, repr=False)
    """Whose set `switches`, `schedules` and `evidence` are. Until `for_adapter` has chosen it is
    None, and they are the general set."""
    kernel_edits: tuple[KernelEdit, ...] = field(default=(), repr=False)
    """Shaders that replace the backend's own. See `with_kernel`."""
    regroupings: tuple[Regrouping, ...] = ()
    """Joins and cuts of launches. See `with_join` and `with_cut`."""
    mix: WeightMix = field(default_factory=WeightMix)
    """Weight formats by scope, which override `storage.weights`. See `with_setting`."""
    text_evidence: TextEvidence | None = field(default=None, compare=False, repr=False)
    """What `tune` measured on a text. Like `evidence`, it outlasts edits."""

    def get(self, key: str) -> FieldValue:
        """A setting, by a key such as `fusion.skip`."""
        value: FieldValue = attrgetter(find_field(key).key)(self)
        return value

    def with_setting(self, key: str, value: bool | str | float) -> Self:
        """`storage.weights@PATTERN` sets the format of the weights that the glob matches."""
        name, at, pattern = key.partition("@")
        found = find_field(name)
        if at and found.key != SCOPED_KEY:
            raise StudioError(f"only {SCOPED_KEY} takes an @PATTERN, and {found.key} does not")
        if at:
            return replace(self, mix=self.mix.with_format(ScopedFormat.parse(pattern, value)))
        changed: Self = _replaced(self, found.key, found.parse(value))
        return changed

    def fusion_policy(self) -> FusionPolicy:
        return self.fusion.policy

    def is_on(self, class_id: str, phase: str | None = None, site: str | None = None) -> bool:
        """A site's switch beats its phase's, which beats the class's, which beats the default.

        This is the switch alone: `fusion.skip` and prerequisites are the compiler's to apply.
        """
        return is_on(self._switches, class_id, phase, site)

    def with_class(
        self, name: str, on: bool, *, phase: str | None = None, site: str | None = None
    ) -> Self:
        """Switch a class everywhere, or only in one phase, at one site, or both."""
        if phase is not None and phase not in PHASES:
            raise unknown("phase", phase, PHASES)
        switch = Switch(find_class(name).id, phase and str(phase), site or None)
        return replace(self, switches=in_order(switched(self._switches, switch, bool(on))))

    def with_class_and_needs(
        self, name: str, *, phase: str | None = None, site: str | None = None
    ) -> Self:
        """Switch on a class, and in the same phase all that it needs."""
        profile = self.with_class(name, True, phase=phase, site=site)
        for needed in find_class(name).needs:
            profile = profile.with_class_and_needs(needed, phase=phase)
        return profile

    def with_schedule(self, key: str, values: Mapping[str, int]) -> Self:
        """Set fields of the kernel template that has this key; with none, it uses its own again."""
        schedules = dict(self.schedules) | {key: read_schedule(key, dict(values))}
        return replace(self, schedules=_sorted(schedules))

    @property
    def adapter_sets(self) -> dict[str, AdapterSet]:
        """By kind of adapter, with the general set under the empty name."""
        in_force = AdapterSet(self.switches, self.schedules, self.evidence)
        return dict(self._sets) | {self.adapter_kind or ANY_ADAPTER: in_force}

    def for_adapter(self, kind: str) -> Self:
        """With that kind's set in force, or else the general one. Edits go to the set in force."""
        sets = self.adapter_sets
        kind = kind if kind in sets else ANY_ADAPTER
        return replace(self, **sets[kind]._asdict(), _sets=tuple(sets.items()), adapter_kind=kind)

    def with_own_set(self, kind: str) -> Self:
        """Make the set in force that kind's own. The one that it came from stays as stored."""
        return replace(
            self, _sets=tuple((self.adapter_sets | dict(self._sets)).items()), adapter_kind=kind
        )

    def with_kernel(self, text: str) -> Self:
        """Use the text of a kernel's file, as `inspect --stage wgsl --out` writes and you edit."""
        return self.with_experiment(KernelEdit.parse(text))

    def with_join(self, ops: str) -> Self:
        """Ask for one launch of some ops, spelt as for `--join`."""
        return self.with_experiment(Regrouping.parse("join", ops))

    def with_cut(self, ops: str) -> Self:
        """Ask for two ops to be in separate launches, spelt as for `--cut`."""
        return self.with_experiment(Regrouping.parse("cut", ops))

    @property
    def experiments(self) -> tuple[Experiment, ...]:
        return *self.kernel_edits, *self.regroupings

    def with_experiment(self, new: Experiment) -> Self:
        """It takes the place of another edit of its kernel, or another request for its ops."""
        if isinstance(new, Regrouping):
            kept = [x for x in self.regroupings if (x.ops, x.phase) != (new.ops, new.phase)]
            in_turn = sorted([*kept, new], key=lambda x: KINDS.index(x.kind))
            return replace(self, regroupings=tuple(in_turn))
        others = [x for x in self.kernel_edits if x.replaces != new.replaces]
        edits = others if new.changes_nothing else [*others, new]
        return replace(self, kernel_edits=tuple(sorted(edits)))

    def without_experiment(self, old: Experiment) -> Self:
        edits = tuple(x for x in self.kernel_edits if x != old)
        regroupings = tuple(x for x in self.regroupings if x != old)
        return replace(self, kernel_edits=edits, regroupings=regroupings)

    @cached_property
    def _switches(self) -> SwitchValues:
        return dict(self.switches)

    @classmethod
    def from_toml_str(cls, text: str) -> Self:
        return cls._parse(text, "")

    @classmethod
    def _parse(cls, text: str, heading: str) -> Self:
        text = text.removeprefix("\N{BYTE ORDER MARK}").replace("\r\n", "\n")
        settings, sets, unknown_keys, experiments, mix, text_evidence = read_profile(text)
        profile = cls(
            **sets[ANY_ADAPTER]._asdict(),
            _sets=tuple(sets.items()),
            mix=mix,
            text_evidence=text_evidence,
            _text=text,
            ignored=tuple(
                f"{heading}{x.key} is ignored: {x.warning}" for x in unknown_keys if x.warning
            ),
        )
        for message in profile.ignored:
            warnings.warn(message, stacklevel=3)
        for key, value in settings.items():
            profile = profile.with_setting(key, value)
        for experiment in experiments:
            profile = profile.with_experiment(experiment)
        return profile

    @classmethod
    def from_toml_path(cls, path: str | Path) -> Self:
        file, text = FileVersion.of(Path(path)), read_text(Path(path), PROFILE_BYTES)
        try:
            return replace(cls._parse(text, f"{path}: "), file=file)
        except StudioError as error:
            raise StudioError(f"{path}: {error}") from error

    def to_toml_str(self) -> str:
        from rlx_studio.profile.writer import write_profile

        settings = {entry.key: self.get(entry.key) for entry in FIELDS}
        changed = (entry for entry in OWN_FIELDS if self.get(entry.key) != entry.default)
        settings |= {f"studio.{entry.key}": self.get(entry.key) for entry in changed}
        named = (x.class_id for each in self.adapter_sets.values() for x, _ in each.switches)
        experiments = experiment_tables(self.kernel_edits, self.regroupings, named)
        on_text = self.text_evidence and self.text_evidence.to_table()
        tables = {"mix": self.mix.to_table(), "text_evidence": on_text}
        return write_profile(settings, self.adapter_sets, experiments, self._text, tables)

    def save(self, path: str | Path) -> None:
        write_whole(Path(path), self.to_toml_str())

    @classmethod
    def preset(cls, name: str) -> Self:
        """One of `PRESETS`, or `default`."""
        if plain_key(name) == _DEFAULT:
            return cls()
        if plain_key(name) not in PRESETS:
            raise unknown("preset", name, (_DEFAULT, *PRESETS))
        path = bundled("profiles") / f"{plain_key(name)}.rlx.toml"
        return replace(cls.from_toml_path(path), _text="", file=None)

    @classmethod
    def default_for(cls, family: str, mode: str) -> Self:
        """A family's preset for `prefill`, `decode` or `encoder`."""
        return cls.preset(family_preset(family, mode))

    @classmethod
    def near_weights(cls, weights: str | Path, family: str, mode: str) -> Self:
        """`<family>.rlx.toml` from the folder that holds `weights`, or else the family's preset.

        A sidecar that cannot be read is an error, where upstream falls back without a word.
        """
        preset, path = cls.default_for(family, mode), sidecar_path(Path(weights).parent, family)
        return cls.from_toml_path(path) if path else preset

    @classmethod
    def llama32_prefill(cls) -> Self:
        return cls.preset("llama32_prefill")

    @classmethod
    def llama32_decode(cls) -> Self:
        return cls.preset("llama32_decode")

    @classmethod
    def qwen35_prefill(cls) -> Self:
        return cls.preset("qwen35_prefill")

    @classmethod
    def qwen35_decode(cls) -> Self:
        return cls.preset("qwen35_decode")

    @classmethod
    def qwen3_prefill(cls) -> Self:
        return cls.preset("qwen3_prefill")

    @classmethod
    def qwen3_decode(cls) -> Self:
        return cls.preset("qwen3_decode")

    @classmethod
    def gemma_prefill(cls) -> Self:
        return cls.preset("gemma_prefill")

    @classmethod
    def gemma_decode(cls) -> Self:
        return cls.preset("gemma_decode")

    @classmethod
    def encoder(cls) -> Self:
        return cls.preset("encoder")

    @classmethod
    def flux2(cls) -> Self:
        return cls.preset("flux2")

    @classmethod
    def sam_encoder(cls) -> Self:
        return cls.preset("sam_encoder")

    @classmethod
    def sam2(cls) -> Self:
        return cls.preset("sam2")

    @classmethod
    def sam2_memory_attention(cls) -> Self:
        return cls.preset("sam2_memory_attention")

    @classmethod
    def sam3(cls) -> Self:
        return cls.preset("sam3")

    @classmethod
    def llada2_diffusion(cls) -> Self:
        return cls.preset("llada2_diffusion")


def load_profile(source: str | Path) -> CompileProfile:
    """A preset by name, or a file. A file that is named like a preset is reached as `./name`."""
    if isinstance(source, str) and _names_preset(source):
        return CompileProfile.preset(source)
    return CompileProfile.from_toml_path(source)


def profile_text(source: str) -> str:
    """The TOML of what `load_profile` would load, whether or not it is valid."""
    return (
        load_profile(source).to_toml_str()
        if _names_preset(source)
        else read_text(Path(source), PROFILE_BYTES)
    )


def _names_preset(source: str) -> bool:
    bare_word = plain_key(source).isidentifier() and not Path(source).is_file()
    return bare_word or source in (_DEFAULT, *PRESETS)


def _sorted(schedules: Mapping[str, Schedule]) -> tuple[tuple[str, Schedule], ...]:
    return tuple(sorted((key, schedule) for key, schedule in schedules.items() if schedule))


def _replaced(section: Any, key: str, value: FieldValue) -> Any:
    name, _, rest = key.partition(".")
    member = _replaced(getattr(section, name), rest, value) if rest else value
    return replace(section, **{name: member})
