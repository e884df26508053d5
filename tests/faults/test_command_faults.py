"""A command that is stopped, or that the machine fails, ends quietly and harms no file."""

import errno
import os
import resource
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from rlx_studio.cli import main

SIGNALLED_WHILE_WRITING = """
import os, sys, threading, time
from rlx_studio.cli import program

threading.Thread(target=time.sleep, args=[600]).start()
number = int(sys.argv.pop(1))
os.fsync = lambda _: os.kill(os.getpid(), number) or time.sleep(600)
sys.exit(program())
"""


def python(*arguments, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.run([sys.executable, *arguments], text=True, timeout=120, **options)


@pytest.fixture
def earlier():
    (path := Path("out.rlx.toml")).write_text("earlier")
    yield path
    assert path.read_text() == "earlier"
    assert [x for x in Path().iterdir() if x.is_file()] == [path]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_in_the_middle_of_a_write_with_work_still_running(number, earlier):
    line = ("profile", "export", "default", "-o", earlier)
    heed = lambda: signal.signal(number, signal.SIG_DFL)  # noqa: E731
    done = python("-c", SIGNALLED_WHILE_WRITING, str(int(number)), *line, preexec_fn=heed)
    assert (done.returncode, done.stdout, done.stderr.strip()) == (128 + number, "", "")


def test_a_write_that_the_disk_cuts_short(earlier):
    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    line = ("profile", "export", "default", "-o", earlier)
    done = python("-B", "-m", "rlx_studio", *line, preexec_fn=small_files)
    assert done.returncode == 2
    assert done.stderr == "rlx-studio: cannot write out.rlx.toml: File too large\n"


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_standard_output_on_a_full_disk():
    with Path("/dev/full").open("w") as full:
        done = python("-m", "rlx_studio", "profile", "show", "default", "--json", stdout=full)
    assert done.returncode == 2
    assert done.stderr == "rlx-studio: input or output failed: No space left on device\n"


def test_a_tuned_profile_that_cannot_be_written_is_printed(earlier, monkeypatch, capsys):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    line = "tune exemplar:GemmBias --backend numpy --budget 0.001 -o"
    assert main([*line.split(), str(earlier)]) == 2
    printed, _, message = capsys.readouterr().err.partition("rlx-studio: ")
    assert "evidence" in tomllib.loads(printed)["studio"] and "No space left" in message


def test_running_out_of_memory_outside_the_worker(monkeypatch, capsys):
    monkeypatch.setattr("rlx_studio.lab.catalog.samples", lambda: bytes(1 << 60))
    assert main(["samples"]) == 2
    assert capsys.readouterr().err.startswith("rlx-studio: the machine ran out of memory")
