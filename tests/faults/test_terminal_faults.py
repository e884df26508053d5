"""The TUI on a real terminal, ended against its will."""

import os
import pty
import signal
import subprocess
import sys
import termios
from pathlib import Path

import psutil
import pytest

from rlx_studio import CompileProfile
from support.misfortunes import has_ended, until

EDITED = """
import fcntl, signal, sys, termios
from rlx_studio.cli import program
from rlx_studio.tui.main import GuardedApp

def edit(app):
    app.model.session.history.change(app.model.session.profile.with_class("GemmBias", False))

GuardedApp.on_ready = edit
signal.signal(signal.SIGHUP, signal.SIG_DFL)
if sys.argv.pop() == "controlling":
    fcntl.ioctl(0, termios.TIOCSCTTY)
sys.argv += ["exemplar:GemmBias", "--backend", "numpy"]
sys.exit(program())
"""


class Terminal:
    """A program's death hangs up the terminal that controls it, which then cannot be read."""

    def __init__(self, controlling):
        master, self.slave = pty.openpty()
        os.set_blocking(master, False)
        self.master = os.fdopen(master, "rb", buffering=0)
        self.modes, self.text = termios.tcgetattr(self.slave), b""
        command = [sys.executable, "-c", EDITED, "controlling" if controlling else ""]
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self.slave)
        self.program = subprocess.Popen(command, start_new_session=True, **streams)

    def read(self):
        while not self.master.closed and (chunk := self.master.read(1 << 16)):
            self.text += chunk
        return self.text


@pytest.mark.parametrize("ending", ["SIGTERM", "SIGKILL", "closed"])
@pytest.mark.slow
def test_the_edits_are_kept_the_terminal_restored_and_no_process_left(ending):
    terminal = Terminal(controlling=ending == "closed")
    try:
        (draft,) = until(lambda: terminal.read() and list(Path("drafts").glob("*.toml")))
        family = [terminal.program, *psutil.Process(terminal.program.pid).children()]
        if ending == "closed":
            terminal.master.close()
        else:
            terminal.program.send_signal(getattr(signal, ending))
        until(lambda: terminal.read() and all(has_ended(x.pid) for x in family))
    finally:
        terminal.program.kill()
    assert terminal.program.wait() == {"SIGTERM": 143, "SIGKILL": -9, "closed": 129}[ending]
    assert not CompileProfile.from_toml_path(draft).is_on("gemm_bias")
    if ending == "SIGTERM":
        text = terminal.read().decode(errors="replace")
        for in_use, restored in ("1049h", "1049l"), ("1003h", "1003l"), ("25l", "25h"):
            assert 0 <= text.rfind(f"\x1b[?{in_use}") < text.rfind(f"\x1b[?{restored}")
        assert "next run will offer" in text
        assert termios.tcgetattr(terminal.slave) == terminal.modes
