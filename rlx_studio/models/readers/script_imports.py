"""Import isolation for a flow script: its sibling modules load from source, for it alone."""

import importlib
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

_ONE_AT_A_TIME = threading.RLock()


class SourceLoader(SourceFileLoader):
    """Reads and writes no bytecode: Python's cache misses an edit made within the same second."""

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


class ScriptImports(MetaPathFinder):
    """A script's own modules. They are in `sys.modules` only while `active`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._modules: dict[str, ModuleType] = {}
        self._packages: set[str] = set()
        self.files: set[str] = set()

    def run(self, name: str, file: Path) -> ModuleType:
        loader = SourceLoader(name, str(file))
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = loader.path
        self._packages.add(name)
        self.files.add(loader.path)
        loader.exec_module(module)
        return module

    def owns(self, module: str) -> bool:
        return module.partition(".")[0] in self._packages

    @contextmanager
    def active(self) -> Iterator[None]:
        with _ONE_AT_A_TIME:
            sys.modules.update(self._modules)
            sys.path.insert(0, str(self._folder))
            sys.meta_path.insert(0, self)
            importlib.invalidate_caches()
            try:
                yield
            finally:
                sys.meta_path.remove(self)
                sys.path.remove(str(self._folder))
                self._modules = {x: sys.modules.pop(x) for x in list(sys.modules) if self.owns(x)}

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if path is not None and not self.owns(fullname):
            return None
        spec = PathFinder.find_spec(fullname, path)
        if spec is None:
            return None
        if path is None:
            places = spec.submodule_search_locations or [spec.origin or ""]
            if not any(Path(place).parent == self._folder for place in places):
                return None
            self._packages.add(fullname)
        if isinstance(spec.loader, SourceFileLoader):
            spec.loader = SourceLoader(fullname, spec.loader.path)
            self.files.add(spec.loader.path)
        return spec
