"""An open file, and the text that is read from it, remember their path and encoding."""

from auditor.analysis.domain.choices import or_else
from auditor.analysis.domain.values import NONE, Arguments, Bound, Const, External, Unknown, Value, string_of
from auditor.analysis.timeline.events.files import FILE_PATH
from auditor.sources.configs.loading import LENIENT

_ENCODING = ("encoding", None)


def encoding_given(arguments: Arguments, mode_at: int | None, encoding_at: int) -> str | None:
    """None where the parser gets bytes."""
    mode = string_of(or_else(arguments.get(mode_at, "mode"), Const("r")))
    encoding = or_else(arguments.get(encoding_at, "encoding"), NONE)
    if mode is None or "errors" in arguments.keywords:
        return LENIENT
    if encoding != NONE:
        return string_of(encoding) or LENIENT
    return None if "b" in mode else "utf-8"


def opened(path: Value, encoding: str | None = "utf-8") -> Value:
    file, text = Unknown(), Unknown()
    file.slots.values[_ENCODING] = text.slots.values[_ENCODING] = Const(encoding)
    file.slots.values[FILE_PATH] = text.slots.values[FILE_PATH] = path
    # `cast` returns its second argument.
    file.slots.values["read"] = Bound(Bound(External("typing.cast"), file), text)
    return file


def encoding_of(value: Value) -> str | None:
    known = value.slots.values.get(_ENCODING) if isinstance(value, Unknown) else None
    return string_of(known) if known else "utf-8"


def path_of(value: Value) -> Value | None:
    return value.slots.values.get(FILE_PATH) if isinstance(value, Unknown) else None
