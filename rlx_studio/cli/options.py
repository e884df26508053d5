"""The options that commands share, each declared once, in groups that a command takes whole."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from functools import wraps
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from rlx_studio.errors import StudioError

if TYPE_CHECKING:
    from rlx_studio.lab.session import Session
    from rlx_studio.profile import CompileProfile

MODEL_HELP = (
    "A Hugging Face id or folder, a config.json, a .gguf, an .onnx, RLX graph JSON,"
    " script.py[:function], or a sample's name."
)

Model = Annotated[str, Argument(metavar="MODEL", help=MODEL_HELP)]
Json = Annotated[bool, Option("--json", help="Print one JSON value and nothing else.")]


@dataclass(frozen=True)
class Edits:
    """Changes to a profile."""

    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Change a profile key. Repeatable."),
    ] = None
    on: Annotated[
        list[str] | None, Option(metavar="CLASS", help="Switch a fusion class on. Repeatable.")
    ] = None
    off: Annotated[
        list[str] | None, Option(metavar="CLASS", help="Switch a fusion class off. Repeatable.")
    ] = None

    def applied_to(self, profile: "CompileProfile") -> "CompileProfile":
        for setting in self.settings or ():
            key, equals, value = setting.partition("=")
            if not equals:
                raise StudioError(f"--set takes KEY=VALUE, as in fusion.skip=true, not {setting!r}")
            profile = profile.with_setting(key, value)
        for name in self.off or ():
            profile = profile.with_class(name, False)
        for name in self.on or ():
            profile = profile.with_class(name, True)
        for name in self.off or ():
            if profile.is_on(name):
                raise StudioError(f"{name} is switched both --on and --off")
        return profile


@dataclass(frozen=True)
class Setup:
    """How a model is compiled, for what shapes, and where it runs."""

    profile: Annotated[
        str | None, Option(metavar="PRESET|FILE", help="Default: the model's own preset.")
    ] = None
    edits: Edits = Edits()
    phase: Annotated[
        Literal["prefill", "decode"] | None, Option(help="Which step of a decoder.")
    ] = None
    batch: Annotated[int, Option(min=1, metavar="N", help="Sequences in a step.")] = 1
    seq: Annotated[int | None, Option(min=1, metavar="N", help="New tokens in a step.")] = None
    past: Annotated[int | None, Option(min=0, metavar="N", help="Tokens already cached.")] = None
    backend: Annotated[str, Option(metavar="wgpu|numpy", help="What runs the kernels.")] = "wgpu"
    adapter: Annotated[
        str | None, Option(metavar="INDEX|NAME", help="One that `doctor` lists. Default: the best.")
    ] = None
    random_weights: Annotated[
        bool, Option("--random-weights", help="Read a folder's or a hub id's config alone.")
    ] = False

    def open(self, model: str | None) -> "Session":
        from rlx_studio.lab.session import Session
        from rlx_studio.profile import CompileProfile, load_profile

        # A slip in the options should be reported before a model is downloaded.
        profile = None if self.profile is None else load_profile(self.profile)
        self.edits.applied_to(CompileProfile())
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
        )
        session.profile = self.edits.applied_to(session.profile)
        return session


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer the fields of each dataclass that a command takes as parameters of its own."""

    @wraps(command)
    def flattened(**values: Any) -> None:
        _call(command, values)

    parameters = _parameters(command)
    flattened.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    flattened.__annotations__ = {each.name: each.annotation for each in parameters}
    return flattened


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
