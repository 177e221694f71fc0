"""The template environment, in which every value is escaped and made inert."""

import base64
import hashlib
import re
from functools import cache
from importlib.resources import files

from jinja2 import Environment, FunctionLoader, StrictUndefined
from markupsafe import Markup, escape

from auditor.report import wording
from auditor.report.doubts import doubts_of
from auditor.report.inert import inert, inert_line, inert_output

PACKAGE = "auditor_templates"


@cache
def environment() -> Environment:
    templates = Environment(
        loader=FunctionLoader(_read),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        finalize=_finalize,
    )
    templates.filters.update(
        prose=prose,
        one_line=inert_line,
        job_output=inert_output,
        size=wording.size,
        change=wording.change,
        counted=wording.count,
        spoken=wording.spoken,
        capitalised=wording.capitalised,
        doubts=doubts_of,
    )
    templates.tests["web_address"] = lambda text: re.fullmatch(r"https?://\S+", text) is not None
    return templates


def prose(text: str) -> Markup:
    """Text in which backticks mark code."""
    pieces = wording.split_code(inert(text))
    return Markup().join(Markup("<code>{}</code>").format(part) if code else escape(part) for part, code in pieces)


def asset(*names: str) -> Markup:
    """Our own styles or script, to be inlined."""
    return Markup("".join(_read(f"audit/{name}") for name in names))


def source_hash(inline: str) -> Markup:
    """How a content security policy names an inline style or script."""
    return Markup(f"'sha256-{base64.b64encode(hashlib.sha256(inline.encode()).digest()).decode()}'")


def _read(name: str) -> str:
    return files(PACKAGE).joinpath(name).read_text(encoding="utf-8")


def _finalize(value: object) -> object:
    return inert(value) if isinstance(value, str) and not isinstance(value, Markup) else value
