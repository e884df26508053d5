import json
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pytest

from rlx_studio.cli import main
from rlx_studio.lab.session import Session


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(capfd, monkeypatch, tmp_path):
    """Runs a command line in this process, device and all, from an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr("rlx_studio.lab.session.Session", partial(Session, isolate=False))

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return Result(status, *capfd.readouterr())

    return run


@pytest.fixture
def cases():
    return Path(__file__).parents[1] / "oracle" / "cases"


@pytest.fixture
def llama(cases):
    return cases / "llama"
