"""Sources and configs spell file names in UTF-8, and Python looks them up in the encoding of the locale."""

import os
import sys
from pathlib import Path

_RESTARTED = "audit_restarted"


def restart_if_needed() -> None:
    """Runs the command again in UTF-8 mode, which only a new interpreter can enter. Jobs do not inherit the mode."""
    started = Path(sys.argv[0])
    # Another program that calls `main` must not be run twice.
    is_our_command = started.name == "audit" or started.parts[-2:] == ("auditor", "__main__.py")
    if is_our_command and sys.getfilesystemencoding() != "utf-8" and not was_restarted():
        os.execv(sys.executable, [sys.executable, "-X", "utf8", "-X", _RESTARTED, *sys.orig_argv[1:]])


def was_restarted() -> bool:
    return _RESTARTED in sys._xoptions
