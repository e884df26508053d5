"""Kernel files: a rendered program's shaders as WGSL to edit, and edits put back in a program."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from rlx_studio.errors import StudioError
from rlx_studio.files import read_text, write_whole
from rlx_studio.ir.program import Launch
from rlx_studio.ir.rendered import RenderedProgram
from rlx_studio.limits import PROFILE_BYTES
from rlx_studio.profile.kernel_edit import KernelEdit

_MAX_STEM = 60


def with_edits(program: RenderedProgram, edits: Iterable[KernelEdit]) -> RenderedProgram:
    """An edit whose kernel is not in the program changes nothing."""
    by_digest = {edit.replaces: edit for edit in edits}
    if not by_digest:
        return program
    edited = {
        own.digest: own.source._replace(
            text=edit.text, grid=edit.grid, uses_position=True, edited=True
        )
        for own in program.kernels.values()
        if (edit := by_digest.get(own.digest))
    }
    return program.with_sources(edited)


def editable(generated: RenderedProgram, launch: Launch, edits: Iterable[KernelEdit]) -> KernelEdit:
    """The edit of this launch's kernel if there is one, or else the kernel as it was generated."""
    own = generated.kernels[launch.kernel]
    if "@compute" not in own.source.text:
        raise StudioError("this backend runs no WGSL, so its kernels cannot be edited")
    if edit := next((x for x in edits if x.replaces == own.digest), None):
        return edit
    alike = {kernel for kernel, x in generated.kernels.items() if x.source == own.source}
    users = Counter(x.name for x in generated.launches if x.kernel in alike)
    facts = [f"runs as: {', '.join(f'{name} ×{count}' for name, count in users.items())}"]
    for number, bound in enumerate(generated.bound_ranges(launch)):
        buffer, verb = generated.buffers[bound.buffer], "writes" if bound.written else "reads"
        facts.append(f"binding {number}: {verb} {buffer.type}, such as {buffer.name}")
    facts.append(f"binding {len(own.bindings)}: the step's position, a uniform i32")
    return KernelEdit.start(own.digest, launch.name, own.source.grid, own.source.text, facts)


def file_stem(edit: KernelEdit) -> str:
    return re.sub(r"[^\w+-]+", "-", edit.name, flags=re.ASCII)[:_MAX_STEM].strip("-") or "kernel"


def write_kernels(
    generated: RenderedProgram, edits: Iterable[KernelEdit], folder: Path
) -> dict[Path, bool]:
    """A file for each distinct kernel, and whether it was written: an edited file is left as is."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise StudioError(f"cannot write {folder}: {error.strerror}") from error
    digests = {kernel: own.digest for kernel, own in generated.kernels.items()}
    firsts: dict[str, Launch] = {}
    for launch in generated.launches:
        firsts.setdefault(digests[launch.kernel], launch)
    written, namesakes = dict[Path, bool](), Counter[str]()
    for edit in (editable(generated, launch, edits) for launch in firsts.values()):
        namesakes[(stem := file_stem(edit)).lower()] += 1
        number = namesakes[stem.lower()]
        path = folder / (f"{stem}.wgsl" if number == 1 else f"{stem}.{number}.wgsl")
        written[path] = not path.exists() or read_kernel(path).changes_nothing
        if written[path]:
            write_whole(path, edit.text)
    return written


def read_kernel(path: Path) -> KernelEdit:
    text = read_text(path, PROFILE_BYTES)
    try:
        return KernelEdit.parse(text)
    except StudioError as error:
        raise StudioError(f"{path}: {error}") from None


def read_kernels(folder: Path) -> Iterator[KernelEdit]:
    """The files that differ from what Studio generated. Editors' hidden files are passed over."""
    if not (paths := sorted(folder.glob("[!.]*.wgsl"))):
        raise StudioError(f"{folder} has no .wgsl files; `inspect --stage wgsl --out` writes them")
    sources: dict[str, Path] = {}
    for path in paths:
        if not (edit := read_kernel(path)).changes_nothing:
            if (first := sources.setdefault(edit.replaces, path)) != path:
                raise StudioError(f"{first} and {path} are both edits of {edit.name}; keep one")
            yield edit
