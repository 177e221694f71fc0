"""Runs the command as a user does: in its own process, in a folder of its own."""

import contextlib
import os
import subprocess
import sys
import sysconfig
import termios
from pathlib import Path

import pytest


class Command:
    def __init__(self, prefix, folder, environment):
        self.prefix, self.folder, self.environment = prefix, folder, environment

    def __call__(self, *arguments, stdout=subprocess.PIPE, **environment):
        done = subprocess.run(
            [*self.prefix, *arguments],
            cwd=self.folder,
            env=self.environment | environment,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            timeout=120,
        )
        assert "Traceback" not in done.stderr
        return done

    def on_a_terminal(self, *arguments, columns=100, **environment):
        """What the command shows when its standard output is a terminal."""
        screen, terminal = os.openpty()
        termios.tcsetwinsize(terminal, (24, columns))
        command, environment = [*self.prefix, *arguments], self.environment | environment
        shown = b""
        with subprocess.Popen(command, cwd=self.folder, env=environment, stdout=terminal):
            os.close(terminal)
            with contextlib.suppress(OSError):  # Linux signals the end of the output with an error
                while chunk := os.read(screen, 65536):
                    shown += chunk
        os.close(screen)
        return shown.decode()

    def into_a_closed_pipe(self, *arguments):
        reader, writer = os.pipe()
        os.close(reader)
        with os.fdopen(writer, "wb") as pipe:
            return self(*arguments, stdout=pipe)


@pytest.fixture
def project(tmp_path):
    root = tmp_path / "project"
    (root / ".git").mkdir(parents=True)
    return root


@pytest.fixture
def environment(tmp_path):
    inherited = {
        name: value for name, value in os.environ.items() if name not in ("NO_COLOR", "COLUMNS", "AUDIT_DEBUG")
    }
    return inherited | {"TERM": "xterm", "AUDIT_CACHE_DIR": str(tmp_path / "cache")}


@pytest.fixture
def audit(project, environment):
    return Command([Path(sysconfig.get_path("scripts"), "audit")], project, environment)


@pytest.fixture
def deliver(project, environment, pytestconfig):
    prefix = [sys.executable, Path(__file__).with_name("sample_command.py"), "sample"]
    return Command(prefix, project, environment | {"PYTHONPATH": str(pytestconfig.rootpath)})
