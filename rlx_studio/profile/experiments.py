"""The tables of `[studio]` that hold experiments: kernel edits, joins and cuts, and plug-ins."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from rlx_studio.errors import StudioError, unknown
from rlx_studio.profile.error_lines import at
from rlx_studio.profile.kernel_edit import KernelEdit
from rlx_studio.profile.registry import CLASSES, find_class
from rlx_studio.profile.regrouping import KINDS, Regrouping

Experiment = KernelEdit | Regrouping

TABLES = "kernels", "launches", "plugins"


def read_experiments(tables: Mapping[str, Mapping[str, Any]]) -> Iterator[Experiment]:
    """A profile holds the text of each edit. It names no file to read, and loads no plug-in."""
    loaded = {entry.id for entry in CLASSES}
    for class_id, plugin in tables["plugins"].items():
        with at(f"studio.plugins.{class_id}"):
            if class_id not in loaded:
                raise StudioError(
                    f"its class {class_id} comes from the plug-in {plugin}, which is not loaded."
                    " A profile loads no code: pass the file with --plugin, or install its package"
                )
    for digest, text in tables["kernels"].items():
        with at(f"studio.kernels.{digest}"):
            yield _kernel_edit(digest, text)
    for kind, requests in tables["launches"].items():
        with at(f"studio.launches.{kind}"):
            if kind not in KINDS:
                raise unknown("[studio.launches] key", kind, KINDS)
            if not (isinstance(requests, list) and all(isinstance(x, str) for x in requests)):
                raise StudioError(f'studio.launches.{kind} must be a list, as in ["o_proj,add"]')
            yield from (Regrouping.parse(kind, request) for request in requests)


def _kernel_edit(digest: str, text: object) -> KernelEdit:
    key = f"studio.kernels.{digest}"
    if not isinstance(text, str) or "\n" not in text:
        raise StudioError(f"{key} must be the text of a kernel's file: a profile names no files")
    try:
        edit = KernelEdit.parse(text)
    except StudioError as error:
        raise StudioError(f"{key}: {error}") from None
    if edit.replaces != digest:
        raise StudioError(f"{key}: its header says that it replaces {edit.replaces}")
    return edit


def experiment_tables(
    edits: Iterable[KernelEdit], regroupings: Iterable[Regrouping], switched: Iterable[str]
) -> dict[str, dict[str, Any]]:
    """`switched` are the ids of the classes that the profile names."""
    launches: dict[str, list[str]] = {}
    for each in regroupings:
        launches.setdefault(each.kind, []).append(each.spelling)
    return {
        "plugins": {x.id: x.plugin for x in map(find_class, switched) if x.plugin},
        "launches": launches,
        "kernels": {edit.replaces: edit.text for edit in edits},
    }
