"""Mesa's software Vulkan adapter, fetched from conda-forge into the user's cache."""

import asyncio
import ctypes
import json
import os
import shutil
import sys
import tempfile
import warnings
from pathlib import Path

from platformdirs import user_cache_path

from rlx_studio.errors import StudioError

PACKAGES = ["mesa-lavapipe >=25", "libvulkan-loader"]
"""The loader is named because lavapipe does not depend on it, and a bare machine has none."""

_COMPLETE = ".complete"


def folder() -> Path:
    return user_cache_path("rlx-studio") / "lavapipe"


def install() -> Path:
    if not sys.platform.startswith("linux"):
        raise StudioError("lavapipe is fetched on Linux only; here, install the GPU's own driver")
    try:
        if (folder() / _COMPLETE).exists() and damage(folder()):
            shutil.rmtree(folder())
            # Files are hard links into rattler's own cache, which may share the damage.
            with tempfile.TemporaryDirectory(dir=folder().parent) as packages:
                asyncio.run(_fetch(folder(), Path(packages)))
        else:
            asyncio.run(_fetch(folder()))
        (folder() / _COMPLETE).touch()
    except Exception as error:  # rattler's errors share no base class
        raise StudioError(f"could not fetch lavapipe from conda-forge: {error}") from error
    return folder()


async def _fetch(prefix: Path, packages: Path | None = None) -> None:
    import rattler

    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], PACKAGES, virtual_packages=machine)
    await rattler.install(records, prefix, packages, show_progress=sys.stderr.isatty())


def damage(prefix: Path) -> str | None:
    """Loading a library that has been cut short would end the process with a bus error."""
    try:
        for record in prefix.glob("conda-meta/*.json"):
            for entry in json.loads(record.read_bytes())["paths_data"]["paths"]:
                name = entry["_path"]
                needed = entry["path_type"] != "softlink" and (".so" in name or "icd.d" in name)
                if needed and (prefix / name).stat().st_size != entry["size_in_bytes"]:
                    return f"{name} has changed size"
    except (OSError, ValueError, KeyError) as error:
        return str(error)
    return None


def offer_to_vulkan() -> dict[str, str]:
    """Load a fetched lavapipe's Vulkan loader. Returns the environment variable under which that
    lists it beside the system's drivers."""
    prefix = folder()
    if not (prefix / _COMPLETE).exists():
        return {}
    if found := damage(prefix):
        warnings.warn(f"{prefix} is damaged, and is not used: {found}", stacklevel=1)
        return {}
    try:
        ctypes.CDLL(str(prefix / "lib" / "libvulkan.so.1"), ctypes.RTLD_GLOBAL)
    except OSError as error:
        raise StudioError(f"{prefix} is damaged ({error}); delete it and fetch again") from error
    drivers = [str(path) for path in prefix.glob("share/vulkan/icd.d/lvp_icd*.json")]
    drivers += filter(None, [os.environ.get("VK_ADD_DRIVER_FILES")])
    return {"VK_ADD_DRIVER_FILES": os.pathsep.join(dict.fromkeys(drivers))}
