"""One module per output format. Each is a pure function of an audit."""

from importlib import import_module
from typing import TYPE_CHECKING

from auditor.model.errors import UsageError

if TYPE_CHECKING:
    from auditor.model.audit import Audit

# Each is a module here with `render(audit) -> str`, and is imported only when it is asked for.
FORMATS = ("text", "json", "html", "markdown", "sarif", "github", "gitlab", "rdjson")


def render(audit: "Audit", format: str = "text") -> str:
    """The audit as `--output` would write it. Raises `UsageError` for a format that is not in `FORMATS`."""
    if format not in FORMATS:
        raise UsageError(f"there is no format `{format}`; the formats are {', '.join(FORMATS)}")
    document: str = import_module(f"{__name__}.{format}").render(audit)
    return document
