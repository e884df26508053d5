"""The optional extra `torch`: what to say when it is missing, is slow or fails."""

import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from importlib.util import find_spec

from rlx_studio.errors import StudioError


def is_module(value: object) -> bool:
    """Whoever has a module has already imported torch."""
    return (torch := sys.modules.get("torch")) is not None and isinstance(value, torch.nn.Module)


def require_extra(problem: str, *others: str) -> None:
    """`others` are libraries that this model needs besides the exporter."""
    if missing := [name for name in ("torch", "onnxscript", *others) if not find_spec(name)]:
        wanted = "'rlx-studio[torch]' timm" if "timm" in missing else "'rlx-studio[torch]'"
        raise StudioError(f"{problem} needs {', '.join(missing)}: pip install {wanted}")


@contextmanager
def step(doing: str) -> Iterator[None]:
    """Announces a slow step, hides the libraries' chatter, and makes one message of a failure."""
    print(f"{doing[0].upper()}{doing[1:]} ...", file=sys.stderr, flush=True)
    muted = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(sys.stderr):
            yield
    except StudioError:
        raise
    except Exception as error:  # A module's own code may raise anything.
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        said = str(cause).strip().partition("\n")[0]
        raise StudioError(f"{doing} failed: {type(cause).__name__}: {said}") from error
    finally:
        logging.disable(muted)
