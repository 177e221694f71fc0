"""What bash makes of a script that was saved on Windows. The scan reads it as its author meant it."""

import json
import sys
from pathlib import Path

from auditor.sources.files.reading import Unreadable, read_bytes


def why_bash_would_fail(script: Path) -> str | None:
    data = read_bytes(script)
    if isinstance(data, Unreadable):
        return None
    encoding = json.detect_encoding(data)
    if encoding == "utf-8-sig":
        flaw = "starts with a byte order mark, which bash takes for part of a command"
    elif encoding != "utf-8":
        flaw = f"is {encoding[:6].upper()}, which bash refuses to run"
    # On Windows, Git adds them at checkout and takes them out again.
    elif b"\r\n" in data and sys.platform != "win32":
        flaw = "has CRLF line ends, which bash takes for part of each command"
    else:
        return None
    return f"the script {flaw}; it was read as if it were saved as plain UTF-8 with LF"
