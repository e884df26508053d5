"""What `rlx-studio run` takes of the host's memory, beyond the checkpoint that it maps."""

import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
from safetensors.numpy import save_file

from rlx_studio.files import bundled
from rlx_studio.ir.leaves import Param
from rlx_studio.ir.types import Format
from rlx_studio.models.open import open_model


class Footprint(NamedTuple):
    checkpoint: int
    resident: int
    """The peak over Studio's processes together, less their pages of the checkpoint. It counts the
    driver's libraries and buffers, as far as they are mapped into those processes."""


def footprint(sample: str) -> Footprint:
    """Of one pass through a bundled geometry, from a bf16 safetensors file."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        file, out = _write_checkpoint(sample, folder), folder / "out.npz"
        command = [sys.executable, "-m", "rlx_studio", "run", name, "--out", str(out)]
        process, resident = psutil.Popen(command, stdout=subprocess.DEVNULL), 0
        while process.poll() is None:
            with suppress(psutil.Error):
                regions = (x for each in [process, *process.children()] for x in each.memory_maps())
                resident = max(resident, sum(x.rss for x in regions if x.path != str(file)))
            time.sleep(0.005)
        if process.returncode:
            raise SystemExit(f"run exited with {process.returncode}")
        with np.load(out) as outputs:
            if not all(np.isfinite(values).all() and values.any() for values in outputs.values()):
                raise SystemExit("run gave outputs that are all zero, or not finite")
        return Footprint(file.stat().st_size, resident)


def _write_checkpoint(sample: str, folder: Path) -> Path:
    """Every tensor is the start of one run of noise, which is far quicker than drawing each."""
    shutil.copy(bundled("sample_models") / sample / "config.json", folder)
    model = open_model(folder)
    nodes = model.graph(model.workload()).nodes
    weights = {x.op.weight.name: x.type for x in nodes if isinstance(x.op, Param)}
    seed = np.random.default_rng(0).normal(0, 0.02, 1_000_003).astype(Format.BF16.numpy)
    noise = np.resize(seed, max(each.size for each in weights.values()))
    file = folder / "model.safetensors"
    save_file({name: noise[: x.size].reshape(x.shape) for name, x in weights.items()}, file)
    return file
