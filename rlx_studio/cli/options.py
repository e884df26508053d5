"""Shared command-line options, each declared once, in groups that a command takes whole."""

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, is_dataclass, replace
from functools import cached_property, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from rlx_studio.cli import completion
from rlx_studio.cli.output import note
from rlx_studio.errors import StudioError

if TYPE_CHECKING:
    from rlx_studio.ir.types import Array
    from rlx_studio.lab.session import Session
    from rlx_studio.profile import CompileProfile
    from rlx_studio.profile.switches import Switch

MODEL_HELP = (
    "A Hugging Face id or folder, a config.json, a .gguf, an .onnx, RLX graph JSON,"
    " script.py[:function], a sample's name, or exemplar:CLASS."
)

ModelArgument = Annotated[
    str, Argument(metavar="MODEL", help=MODEL_HELP, autocompletion=completion.models)
]
JsonOption = Annotated[bool, Option("--json", help="Print one JSON value and nothing else.")]
MaxErrorOption = Annotated[
    float | None,
    Option(metavar="E", help="The cost to allow, as a fraction of the largest output."),
]
TextOption = Annotated[
    Path | None, Option(metavar="FILE", help="A text like those that the model will read.")
]
MaxKlOption = Annotated[
    float | None,
    Option(metavar="NATS", help="The mean KL from the unquantised model to allow on the text."),
]
CsvOption = Annotated[
    Path | None, Option(metavar="OUT.csv", help="Also write the table to this file.")
]
TargetOption = Annotated[
    str | None,
    Option(
        metavar="NAME|FILE",
        help="Compile for webgpu, apple, nvidia, or a device that `doctor --save-target` recorded.",
        autocompletion=completion.targets,
    ),
]
MeasuredOption = Annotated[
    Path | None,
    Option(
        metavar="FILE", help="Take the times, profile and step from what a bundle's page saved."
    ),
]
PluginOption = Annotated[
    list[Path] | None,
    Option("--plugin", metavar="FILE.py", help="Add a file's fusion classes. Repeatable."),
]
RayOption = Annotated[
    str | None, Option(metavar="HOST:PORT", help="Use the adapters of this Ray cluster.")
]

_SWITCH = "CLASS[:PHASE][@SITE]"


@dataclass(frozen=True)
class ProfileEdits:
    """Changes to a profile."""

    settings: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="KEY=VALUE",
            help="Change a profile key. Repeatable.",
            autocompletion=completion.settings,
        ),
    ] = None
    on: Annotated[
        list[str] | None,
        Option(
            metavar=_SWITCH,
            help="Switch on a class and what it needs. Repeatable.",
            autocompletion=completion.classes,
        ),
    ] = None
    off: Annotated[
        list[str] | None,
        Option(
            metavar=_SWITCH,
            help="Switch a class off. Repeatable.",
            autocompletion=completion.classes,
        ),
    ] = None
    join: Annotated[
        list[str] | None,
        Option(metavar="OP,OP[,...]", help="Run these ops in one launch. Repeatable."),
    ] = None
    cut: Annotated[
        list[str] | None,
        Option(metavar="OP,OP", help="Keep these ops in separate launches. Repeatable."),
    ] = None
    kernels: Annotated[
        Path | None,
        Option(metavar="FOLDER", help="Use the edited kernels among those that `inspect` wrote."),
    ] = None
    plugins: PluginOption = field(default=None, compare=False)

    def applied_to(self, profile: "CompileProfile", quietly: bool = False) -> "CompileProfile":
        from rlx_studio.profile.switches import Switch

        for setting in self.settings or ():
            key, equals, value = setting.partition("=")
            if not equals:
                raise StudioError(f"--set takes KEY=VALUE, as in fusion.skip=true, not {setting!r}")
            profile = profile.with_setting(key, value)
        offs, ons = ([Switch.parse(x) for x in each or ()] for each in (self.off, self.on))
        for switch in set(offs) & set(ons):
            raise StudioError(f"{switch} is switched both --on and --off")
        for class_id, phase, site in sorted(offs + ons, key=_breadth):
            on = (class_id, phase, site) in ons
            profile = profile.with_class(class_id, on, phase=phase, site=site)
        for switch in ons:
            profile, added = _with_needs(profile, switch)
            for refused in set(added) & set(offs):
                raise StudioError(f"--on {switch} needs {refused}, which is switched --off")
            if added and not quietly:
                note(f"{switch} needs {', '.join(map(str, added))}: switched on too.")
        return self._with_experiments(profile, quietly)

    def _with_experiments(self, profile: "CompileProfile", quietly: bool) -> "CompileProfile":
        for ops in self.join or ():
            profile = profile.with_join(ops)
        for ops in self.cut or ():
            profile = profile.with_cut(ops)
        if self.kernels:
            from rlx_studio.lab.kernel_files import read_kernels

            edits = list(read_kernels(self.kernels))
            if not (edits or quietly):
                note(f"No kernel in {self.kernels} has been edited.")
            for edit in edits:
                profile = profile.with_experiment(edit)
        return profile

    def spelt_out(self, profile: "CompileProfile") -> "CompileProfile":
        """With the site switches that `applied_to` drops, as they repeat what holds anyway."""
        from rlx_studio.profile.switches import Switch, in_order

        named = map(Switch.parse, (*(self.on or ()), *(self.off or ())))
        idle = {switch: profile.is_on(*switch) for switch in named if switch.site}
        return replace(profile, switches=in_order(idle | dict(profile.switches)))


def _with_needs(
    before: "CompileProfile", switch: "Switch"
) -> tuple["CompileProfile", list["Switch"]]:
    from rlx_studio.profile.registry import CLASSES

    class_id, phase, site = switch
    after = before.with_class_and_needs(class_id, phase=phase, site=site)
    added = (x.id for x in CLASSES if after.is_on(x.id, phase) and not before.is_on(x.id, phase))
    return after, [switch._replace(class_id=x, site=None) for x in added]


def _breadth(switch: "Switch") -> tuple[bool, bool]:
    """Wide switches go first, since a narrow one that repeats what holds is not kept."""
    return bool(switch.site), bool(switch.phase)


@dataclass(frozen=True)
class Setup:
    """How a model is compiled, for what shapes, and where it runs."""

    profile: Annotated[
        str | None,
        Option(
            metavar="PRESET|FILE",
            help="Default: the model's sidecar, or its preset.",
            autocompletion=completion.profiles,
        ),
    ] = None
    edits: ProfileEdits = ProfileEdits()
    phase: Annotated[
        Literal["prefill", "decode"] | None, Option(help="Which step of a decoder.")
    ] = None
    batch: Annotated[int, Option(min=1, metavar="N", help="Sequences in a step.")] = 1
    seq: Annotated[int | None, Option(min=1, metavar="N", help="New tokens in a step.")] = None
    past: Annotated[int | None, Option(min=0, metavar="N", help="Tokens already cached.")] = None
    dims: Annotated[
        list[str] | None,
        Option("--dim", metavar="NAME=N", help="The length of an ONNX file's axis. Repeatable."),
    ] = None
    shapes: Annotated[
        list[str] | None,
        Option("--shape", metavar="INPUT=N,N,...", help="The shape of an input. Repeatable."),
    ] = None
    inputs: Annotated[
        Path | None, Option(metavar="IN.npz", help="The model's inputs, as arrays by name.")
    ] = None
    backend: Annotated[
        str,
        Option(
            metavar="wgpu|dawn|numpy",
            help="What runs the kernels.",
            autocompletion=completion.backends,
        ),
    ] = "wgpu"
    adapter: Annotated[
        str | None, Option(metavar="INDEX|NAME", help="One that `doctor` lists. Default: the best.")
    ] = None
    random_weights: Annotated[
        bool, Option("--random-weights", help="Read a folder's or a hub id's config alone.")
    ] = False
    ignore_keys: Annotated[
        str, Option(metavar="KEY,...", help="Accept these config keys, which Studio does not know.")
    ] = ""
    ray: RayOption = None

    @cached_property
    def arrays(self) -> "dict[str, Array] | None":
        from rlx_studio.lab.npz import read_arrays

        return read_arrays(self.inputs) if self.inputs else None

    def note_ignored_lengths(self, source: str) -> None:
        """For a command that takes its shapes from elsewhere."""
        given = {"--batch": self.batch > 1, "--seq": self.seq, "--past": self.past}
        if source != "--inputs":
            given |= {"--inputs": bool(self.inputs), "--shape": bool(self.shapes)}
        if ignored := [option for option, value in given.items() if value]:
            note(f"The shapes follow {source}, and not {' or '.join(ignored)}.")

    def open(
        self,
        model: str | None,
        niceness: int = 0,
        target: str | None = None,
        measured: Path | None = None,
        binds_arrays: bool = False,
    ) -> "Session":
        """If the command `binds_arrays` itself, they are only checked against the given shapes."""
        from rlx_studio.lab.session import Session
        from rlx_studio.lab.workload_request import parse_dims, parse_shapes
        from rlx_studio.profile import CompileProfile, load_profile

        shaped = self.seq or self.past is not None or self.batch > 1 or self.dims or self.shapes
        if measured and (target or self.profile or shaped or self.edits != ProfileEdits()):
            raise StudioError(f"{measured} records its own target, profile and shapes")
        # A mistake in the options should be reported before a model is downloaded.
        profile = None if self.profile is None else load_profile(self.profile)
        self.edits.applied_to(CompileProfile(), quietly=True)
        arrays, sets_the_step = self.arrays, not binds_arrays or self.dims or self.shapes
        session = Session(
            model,
            profile=profile,
            phase=self.phase,
            batch=self.batch,
            seq=self.seq,
            past=self.past,
            backend=self.backend,
            adapter=self.adapter,
            random_weights=self.random_weights,
            ignore_keys=self.ignore_keys.split(","),
            niceness=niceness,
            dims=parse_dims(self.dims or ()),
            shapes=parse_shapes(self.shapes or ()),
            inputs=arrays if sets_the_step else None,
            target=target,
            ray=self.ray,
        )
        if binds_arrays and self.inputs:
            self.note_ignored_lengths("--inputs")
        if measured:
            session.use_measured(measured)
        elif profile is None and session.profile_name.endswith(".toml"):
            note(f"Using the sidecar {session.profile_name}.")
        if profile is None and self.edits.plugins:
            from rlx_studio.lab.plugins import LOADED

            for class_id in LOADED[-1].class_ids:
                session.profile = session.profile.with_class(class_id, True)
        session.profile = self.edits.applied_to(session.profile)
        # Only the command knows which steps it runs, and so which kernel edits are stale.
        session.misfits(replace(self.edits.spelt_out(session.profile), kernel_edits=()))
        return session


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer the fields of each dataclass that a command takes as parameters of its own."""

    @wraps(command)
    def flattened(**values: Any) -> None:
        with _plugins(values.get("plugins") or []):
            _call(command, values)

    parameters = _parameters(command)
    flattened.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    flattened.__annotations__ = {each.name: each.annotation for each in parameters}
    return flattened


def _plugins(files: list[Path]) -> AbstractContextManager[object]:
    """With none to load, the compiler is not imported, so that a quick command stays quick."""
    from importlib.metadata import entry_points

    if not (files or entry_points(group="rlx_studio.classes")):
        return nullcontext()
    from rlx_studio.lab.plugins import load_plugins

    return load_plugins(*files)


def _parameters(function: Any) -> list[inspect.Parameter]:
    parameters = []
    for parameter in inspect.signature(function).parameters.values():
        if is_dataclass(parameter.annotation):
            parameters += _parameters(parameter.annotation)
        else:
            parameters.append(parameter.replace(kind=parameter.KEYWORD_ONLY))
    return parameters


def _call(function: Any, values: dict[str, Any]) -> Any:
    arguments = {
        name: _call(each.annotation, values) if is_dataclass(each.annotation) else values[name]
        for name, each in inspect.signature(function).parameters.items()
    }
    return function(**arguments)


def with_profile(setup: Setup, source: str) -> Setup:
    """For a command whose arguments are profiles."""
    if setup.profile is not None:
        raise StudioError("this command takes its profiles as arguments, and not as --profile")
    return replace(setup, profile=source)
