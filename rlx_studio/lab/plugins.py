"""Plug-ins: Python files and installed packages whose fusion classes join the registry."""

import runpy
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import replace
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path

from rlx_studio.compiler.fusion.decision import Status
from rlx_studio.compiler.pipeline import compile_graph
from rlx_studio.compiler.plugin_class import PluginClass, fault_in_words
from rlx_studio.compiler.registry import Registry, active_registry
from rlx_studio.errors import StudioError
from rlx_studio.files import read_text
from rlx_studio.ir.target import Target

ENTRY_POINT_GROUP = "rlx_studio.classes"

_Run = Callable[[], Mapping[str, object]]
"""Runs a plug-in's code, and gives what it defines."""

LOADED: list["Plugins"] = []
"""Those of each `load_plugins` that is under way."""


class Plugins:
    def __init__(self, files: Iterable[Path]) -> None:
        self.files = tuple(dict.fromkeys(files))
        self.failures: list[str] = []
        """Why each plug-in, as last saved, is left out."""
        self._base, self._active = active_registry(), ExitStack()
        self._classes: dict[Path | str, list[PluginClass]] = {}

    @property
    def class_ids(self) -> list[str]:
        """Of the files' classes, without those of installed packages."""
        return [x.entry.id for file in self.files for x in self._classes.get(file, ())]

    def load(self, refuse_clashes: bool = False) -> None:
        """Run each plug-in, afresh for a file. One that fails keeps its last version that loaded.

        A class that has gone keeps its name and loses its rule, since profiles may still name it.
        """
        installed = {x.value: x.load for x in entry_points(group=ENTRY_POINT_GROUP)}
        runs: dict[Path | str, _Run] = {x: partial(_defined, y) for x, y in installed.items()}
        runs |= {file: partial(runpy.run_path, str(file)) for file in self.files}
        registry, self.failures = self._base, []
        for source, run in runs.items():
            try:
                classes = _classes(run, Path(source).name)
                _with(registry, classes)
                self._classes[source] = _tried(self._base, classes)
            except (Exception, SystemExit) as error:
                if refuse_clashes and isinstance(error, _ClashError) and source in self.files:
                    raise StudioError(f"the plug-in {source} is refused: {error}") from None
                fate = "stays as it last loaded" if source in self._classes else "is left out"
                self.failures.append(f"the plug-in {source} {fate}: {fault_in_words(error)}")
            registry = _with(registry, self._classes.get(source, ()))
        kept = {entry.id for entry in registry.entries}
        gone = (entry for entry in active_registry().entries if entry.id not in kept)
        with self._active:  # The new one first, so that no thread sees a registry with neither.
            newer = ExitStack()
            newer.enter_context(registry.extended(*gone).activated())
        self._active = newer

    def close(self) -> None:
        self._active.close()


class _ClashError(StudioError):
    """A class's name is taken."""


@contextmanager
def load_plugins(*files: str | Path) -> Iterator[Plugins]:
    """Meanwhile, the classes of these files and of installed plug-ins exist in this process.

    Each is off until a profile switches it on. A plug-in that raises is warned of and left out.
    """
    plugins = Plugins(Path(file).expanduser() for file in files)
    for file in plugins.files:
        read_text(file)
    plugins.load(refuse_clashes=True)
    LOADED.append(plugins)
    try:
        for failure in plugins.failures:
            warnings.warn(failure, stacklevel=3)
        yield plugins
    finally:
        LOADED.remove(plugins)
        plugins.close()


def _defined(load: Callable[[], object]) -> Mapping[str, object]:
    return vars(load())


def _classes(run: _Run, plugin: str) -> list[PluginClass]:
    with redirect_stdout(sys.stderr):  # Standard output may be JSON.
        found = [x for x in run().values() if isinstance(x, PluginClass)]
    if not found:
        raise StudioError("it defines no class; assign the result of merge(...) to a name")
    return [x._replace(entry=replace(x.entry, plugin=plugin)) for x in dict.fromkeys(found)]


def _with(registry: Registry, classes: Iterable[PluginClass]) -> Registry:
    try:
        return registry.extended(*(part for each in classes for part in each))
    except StudioError as error:
        raise _ClashError(str(error)) from None


def _tried(base: Registry, classes: list[PluginClass]) -> list[PluginClass]:
    """Each class must fire on its own exemplar."""
    names = {each.entry.id for each in classes}
    others = (x for x in active_registry().entries if x.id not in names and x not in base.entries)
    with (registry := _with(base, classes).extended(*others)).activated():
        for entry, _ in classes:
            model = registry.exemplar(entry.id)
            compilation = compile_graph(model.hir, model.profile, "prefill", Target())
            own = [x for x in compilation.decisions if x.class_id == entry.id]
            if not any(decision.status is Status.FIRED for decision in own):
                why = own[0].reason if own else "its pattern matches nothing there"
                raise StudioError(f"{entry.name} does not fire on its exemplar: {why}")
    return classes
