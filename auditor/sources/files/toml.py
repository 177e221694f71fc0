"""TOML, within bounds."""

import re
import tomllib
from typing import Any

# The parser's time grows with the square of a key's parts.
_ENDLESS_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.){0,99}+"|'[^'\n]{0,99}+')[ \t]*+){100}""")


def parse_toml(text: str) -> dict[str, Any]:
    """Raises `ValueError`."""
    if _ENDLESS_KEY.search(text):
        raise ValueError("a key has more than 100 parts")
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def table_at(value: object, *keys: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        return {}
    return table_at(value.get(keys[0]), *keys[1:]) if keys else value
