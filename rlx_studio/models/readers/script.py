"""Scripts: Python files that give a `ModelFlow` or a PyTorch module, run at each opening."""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any

from rlx_studio.errors import StudioError, unknown
from rlx_studio.flow.built_model import BuiltModel
from rlx_studio.flow.model_flow import ModelFlow
from rlx_studio.flow.shape import DimValues
from rlx_studio.flow.stages import Line, lines_behind
from rlx_studio.flow.weights import literal
from rlx_studio.ir.graph import Graph, Node
from rlx_studio.ir.leaves import Param
from rlx_studio.models.model import Model
from rlx_studio.models.readers.flow import BUILD_CACHE_SIZE, DeclaredModel, open_flow
from rlx_studio.models.readers.pytorch.extra import is_module
from rlx_studio.models.readers.script_imports import ScriptImports

_MODULE = "__rlx_script__"
_USUAL_NAME = "flow"


def open_file(path: Path, function: str | None = None) -> Model:
    script = _Script(path)
    with script.running():
        found = _model_in(script.imports.run(_MODULE, script.file), function)
        if isinstance(found, tuple):
            from rlx_studio.models.readers.pytorch.module import open_module

            model = open_module(*found)
        else:
            model = ScriptModel(script, open_flow(found))
    model.watched = script.file
    return model


class ScriptModel(DeclaredModel):
    family = "script"

    def __init__(self, script: "_Script", inner: DeclaredModel) -> None:
        self._imports, self._running = script.imports, script.running
        super().__init__(inner.shapes, inner.capacity, inner.own_profile)
        self.name, self.random_weights = inner.name, inner.random_weights
        self.generates = inner.generates
        self._inner = inner
        self._hir = lru_cache(BUILD_CACHE_SIZE)(self._portable_hir)

    def build(self, binding: DimValues) -> Graph:
        return self._hir(binding)

    def _portable_hir(self, binding: DimValues) -> Graph:
        with self._running():
            hir = self._inner.build(binding)
            return replace(hir, nodes=tuple(map(self._portable, hir.nodes)))

    def _portable(self, node: Node) -> Node:
        """The device's process cannot import the script, so no class of its own may go there."""
        op = node.op
        if isinstance(op, Param) and self._imports.owns(type(op.weight).__module__):
            return node._replace(op=Param(literal(op.weight.name, op.weight.load(), node.shape)))
        if self._imports.owns(type(op).__module__):
            raise StudioError(f"a script cannot define an op, as {type(op).__name__} is")
        return node


class _Script:
    def __init__(self, path: Path) -> None:
        self.file, self._shown = path.absolute(), path
        self.imports = ScriptImports(self.file.resolve().parent)

    @contextmanager
    def running(self) -> Iterator[None]:
        """What the script prints stays out of standard output, which may be JSON."""
        with self.imports.active(), redirect_stdout(sys.stderr):
            try:
                yield
            except (Exception, SystemExit) as error:
                raise StudioError(f"{self._place(error)}: {_cause(error)}") from error

    def _place(self, error: BaseException) -> str:
        """The innermost of the script's own lines that led to the error."""
        lines = list(lines_behind(error))
        if isinstance(error, SyntaxError) and error.filename and error.lineno:
            lines.append(Line(error.filename, error.lineno))
        for file, number in reversed(lines):
            if file in self.imports.files:
                return f"{self._shown if file == str(self.file) else file}, line {number}"
        return str(self._shown)


def _model_in(script: ModuleType, name: str | None) -> ModelFlow | BuiltModel | tuple[Any, Any]:
    offered = {key: x for key, x in vars(script).items() if _may_give_a_flow(key, x)}
    if name is None:
        flows = [key for key, x in offered.items() if isinstance(x, ModelFlow | BuiltModel)]
        names = [_USUAL_NAME] if hasattr(script, _USUAL_NAME) else flows or list(offered)
        if not names:
            raise StudioError(f"it must define {_USUAL_NAME!r}: a ModelFlow, or a function for one")
        if len(names) > 1:
            raise StudioError(f"name one of {', '.join(names)} after the path, as in :{names[0]}")
        (name,) = names
    if not hasattr(script, name):
        raise unknown("function", name, offered) if offered else StudioError(f"it has no {name!r}")

    found = getattr(script, name)
    if callable(found) and not is_module(found):
        if not _takes_nothing(found):
            raise StudioError(f"{name} must be callable with no arguments")
        found = found()
    if _is_module_with_inputs(found):
        return tuple(found)
    if is_module(found):
        raise StudioError(f"{name} must give (module, example_inputs), not the module alone")
    if hasattr(found, "assemble"):
        found = found.assemble()
    if not isinstance(found, ModelFlow | BuiltModel):
        raise StudioError(f"{name} must give a ModelFlow, not {type(found).__name__}")
    return found


def _may_give_a_flow(name: str, value: object) -> bool:
    if name.startswith("_"):
        return False
    if isinstance(value, ModelFlow | BuiltModel) or _is_module_with_inputs(value):
        return True
    own = getattr(value, "__module__", None) == _MODULE
    return own and (
        hasattr(value, "assemble") or (inspect.isfunction(value) and _takes_nothing(value))
    )


def _is_module_with_inputs(value: object) -> bool:
    return isinstance(value, tuple) and len(value) == 2 and is_module(value[0])


def _takes_nothing(function: Callable[..., object]) -> bool:
    try:
        inspect.signature(function).bind()
    except TypeError:
        return False
    return True


def _cause(error: BaseException) -> str:
    if isinstance(error, StudioError):
        return str(error)
    detail = error.msg if isinstance(error, SyntaxError) else str(error)
    return f"{type(error).__name__}: {detail}" if detail else type(error).__name__
