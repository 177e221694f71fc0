"""Users' text, made safe to display."""

import re

# Controls drive terminals, direction marks reorder what the reader sees, and lone surrogates (undecodable file names)
# cannot be encoded.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def inert(text: str) -> str:
    """Spell out characters that would act rather than show. Tabs and line feeds stay."""
    return _ACTIVE.sub(_spell, text)


def inert_line(text: str) -> str:
    """As `inert`, for text that must stay on one line, such as a path."""
    return inert(text).replace("\n", r"\n").replace("\t", r"\t")


def inert_output(text: str) -> str:
    """As `inert`, for what a job printed: its own colours are dropped, and a carriage return ends a line."""
    return inert(re.sub(r"\r\n?", "\n", _COLOUR.sub("", text))).strip("\n")


def inert_in_log(text: str) -> str:
    """As `inert`, for a CI job's log. GitHub's runner takes `##[command]` from anywhere in a line."""
    return inert(text).replace("##[", "## [")


def _spell(match: re.Match[str]) -> str:
    code = ord(match.group())
    if 0xDC80 <= code <= 0xDCFF:
        code -= 0xDC00
    return f"\\x{code:02x}" if code <= 0xFF else f"\\u{code:04x}"
