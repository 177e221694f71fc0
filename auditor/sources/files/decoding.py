"""Turns bytes into text. Python source has a call of its own: `importlib.util.decode_source`."""

import io
import json


def decode(data: bytes, encoding: str | None = None, errors: str = "replace") -> str:
    """As `open` does, with every line end made a newline.

    Without an encoding, as `json.loads` takes bytes: UTF-8, or the UTF-16 that PowerShell's `>` writes.
    """
    return io.TextIOWrapper(io.BytesIO(data), encoding or json.detect_encoding(data), errors).read()
