"""Whatever befalls the device's process, the caller hears why, and the next job gets another."""

import os
import signal
import subprocess
import sys
from contextlib import closing

import psutil
import pytest

from rlx_studio import Session, StudioError
from rlx_studio.runtime.host import Worker
from rlx_studio.runtime.watchdog import HANG_TIMEOUT_VARIABLE, HangDetector, Signs
from support import misfortunes
from support.misfortunes import has_ended, until

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's parent-death signal")


@pytest.fixture(scope="module")
def worker():
    with closing(Worker("numpy", None)) as opened:
        yield opened


def pid(worker):
    return next(worker.stream(misfortunes.pid))


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        (misfortunes.abort, "died .signal 6.*panicked: out of luck"),
        (misfortunes.exhaust_memory, "ran out of memory"),
    ],
)
def test_a_failed_worker_is_explained_and_replaced(worker, job, cause):
    before = pid(worker)
    with pytest.raises(StudioError, match=cause):
        list(worker.stream(job))
    assert pid(worker) != before
    until(lambda: has_ended(before))


@on_linux
def test_a_worker_gives_way_only_when_asked(worker, monkeypatch):
    assert psutil.Process(pid(worker)).nice() == psutil.Process().nice()
    with closing(Worker("numpy", None, niceness=19)) as meek:
        assert psutil.Process(pid(meek)).nice() == 19
        assert sys.platform != "linux" or os.sched_getscheduler(pid(meek)) == os.SCHED_IDLE
    monkeypatch.setenv("RLX_STUDIO_NICENESS", "0")
    with closing(Worker("numpy", None, niceness=19)) as overruled:
        assert psutil.Process(pid(overruled)).nice() == psutil.Process().nice()


@pytest.fixture
def launched(monkeypatch, tmp_path):
    """A worker whose `sys.executable` starts the interpreter as a child and waits for it, as that
    of a Windows venv does. The interpreter has no lifeline to it, as on Windows."""
    launcher = tmp_path / "launcher"
    unbound = "import runpy; from rlx_studio.process import lifeline; lifeline.end_with = id"
    start = f"{unbound}; runpy.run_module('rlx_studio.runtime.worker', run_name='__main__')"
    launcher.write_text(f'#!/bin/sh\n"{sys.executable}" -c "{start}" 0\nexit $?\n')
    launcher.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(launcher))
    with closing(Worker("numpy", None)) as worker:
        yield worker


def test_behind_a_launcher_the_interpreter_s_work_is_what_is_watched(launched, monkeypatch):
    seen = []
    monkeypatch.setenv(HANG_TIMEOUT_VARIABLE, "1")
    monkeypatch.setattr(HangDetector, "look", lambda _, signs: seen.append(signs.cpu_seconds))
    interpreter = psutil.Process(pid(launched))
    assert interpreter.ppid() != os.getpid()
    used = sum(interpreter.cpu_times()[:2])
    next(launched.stream(misfortunes.spin, 60))
    until(lambda: seen and seen[-1] > used + 0.1)


@pytest.mark.parametrize("hung", [False, True], ids=["closed", "hung"])
def test_behind_a_launcher_a_stuck_interpreter_is_ended_too(launched, monkeypatch, hung):
    symptoms = [None]
    monkeypatch.setenv(HANG_TIMEOUT_VARIABLE, "1")
    monkeypatch.setattr(HangDetector, "look", lambda *_: symptoms[-1])
    results = launched.stream(misfortunes.deadlock)
    os.kill(stuck := next(results), signal.SIGSTOP)
    if hung:
        symptoms.append("did nothing")
        with pytest.raises(StudioError, match="hung"):
            list(results)
    else:
        launched.close()
    until(lambda: has_ended(stuck))


def test_a_killed_worker_is_explained(worker):
    results = worker.stream(misfortunes.spin, 60)
    os.kill(next(results), signal.SIGKILL)
    with pytest.raises(StudioError, match=r"died .signal 9.*memory"):
        list(results)


def test_a_stopped_worker_is_ended_though_the_request_overfills_its_pipe(monkeypatch):
    monkeypatch.setenv(HANG_TIMEOUT_VARIABLE, "1")
    with closing(Worker("numpy", None)) as worker:
        os.kill(stopped := pid(worker), signal.SIGSTOP)
        with pytest.raises(StudioError, match="hung: it did nothing for 1 s"):
            list(worker.stream(misfortunes.spin, bytes(1 << 22)))
        until(lambda: has_ended(stopped))


@pytest.mark.parametrize(
    ("signs", "verdict"),
    [
        (lambda second: Signs(0, 5, 1), None),
        (lambda second: Signs(1, 5, second / 10), None),
        (lambda second: Signs(3, second // 50, second), None),
        (lambda second: Signs(1, 0, second / 1000), (30, "did nothing for 30 s")),
        (lambda second: Signs(2, 0, second), (60, "kept a newer request waiting for 60 s")),
    ],
    ids=["no job", "a long job", "a moving queue", "a deadlock", "an endless loop"],
)
def test_slow_is_told_from_hung(signs, verdict, monkeypatch):
    monkeypatch.delenv(HANG_TIMEOUT_VARIABLE, raising=False)
    detector = HangDetector()
    looks = ((second, detector.look(signs(second))) for second in range(1, 1000))
    assert next((look for look in looks if look[1]), None) == verdict


def test_the_timeout_s_older_variable_is_read_unless_the_newer_is_set(monkeypatch):
    monkeypatch.setenv("RLX_STUDIO_PATIENCE", "3")
    monkeypatch.delenv("RLX_STUDIO_HANG_TIMEOUT", raising=False)
    assert HangDetector().interval == 0.1
    monkeypatch.setenv("RLX_STUDIO_HANG_TIMEOUT", "soon")
    with pytest.raises(StudioError, match="RLX_STUDIO_HANG_TIMEOUT must be a number"):
        HangDetector()


def test_a_lost_device_is_explained_and_replaced():
    with Session("exemplar:GemmBias", isolate=False) as session:
        before = session.run()
        list(session._connection.host.stream(misfortunes.lose_the_device))
        with pytest.raises(StudioError, match=r"stopped working: .*device is lost"):
            session.run()
        assert all((values == before[name]).all() for name, values in session.run().items())


PARENT = """
import threading
from rlx_studio.runtime.host import Worker
from rlx_studio.views.graph.layout import lay_out
from support.misfortunes import deadlock

tangle = " ".join(f"{a} -> {(a * a + b) % 400}" for a in range(400) for b in range(12))
threading.Thread(target=lay_out, args=[f"digraph {{{tangle}}}", "plain"]).start()
for _ in Worker("numpy", None).stream(deadlock):
    print(flush=True)
"""


@on_linux
def test_a_stuck_worker_and_a_busy_layout_end_with_a_killed_parent():
    with subprocess.Popen([sys.executable, "-c", PARENT], stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        children = psutil.Process(parent.pid).children()
        parent.kill()
    try:
        assert len(children) == 2
        until(lambda: all(has_ended(child.pid) for child in children))
    finally:
        for child in (x for x in children if not has_ended(x.pid)):
            child.kill()
