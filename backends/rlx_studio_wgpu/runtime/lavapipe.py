"""Mesa's software Vulkan adapter, fetched from conda-forge into the user's cache."""

import asyncio
import ctypes
import os
import sys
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
        asyncio.run(_fetch(folder()))
        (folder() / _COMPLETE).touch()
    except Exception as error:  # rattler's errors share no base class
        raise StudioError(f"could not fetch lavapipe from conda-forge: {error}") from error
    return folder()


async def _fetch(prefix: Path) -> None:
    import rattler

    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], PACKAGES, virtual_packages=machine)
    await rattler.install(records, prefix, show_progress=sys.stderr.isatty())


def offer_to_vulkan() -> None:
    """If lavapipe has been fetched, list it beside the system's drivers. Call before wgpu looks."""
    prefix = folder()
    if (prefix / _COMPLETE).exists():
        drivers = [str(path) for path in prefix.glob("share/vulkan/icd.d/lvp_icd*.json")]
        drivers += filter(None, [os.environ.get("VK_ADD_DRIVER_FILES")])
        os.environ["VK_ADD_DRIVER_FILES"] = os.pathsep.join(dict.fromkeys(drivers))
        try:
            ctypes.CDLL(str(prefix / "lib" / "libvulkan.so.1"), ctypes.RTLD_GLOBAL)
        except OSError as error:
            raise StudioError(
                f"{prefix} is damaged ({error}); delete it and fetch again"
            ) from error
