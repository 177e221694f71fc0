"""An open file, and the text that is read from it, remember their path."""

from auditor.analysis.values import Bound, External, Unknown, Value

_PATH = ("path", None)


def opened(path: Value) -> Value:
    file, text = Unknown(), Unknown()
    file.slots.values[_PATH] = text.slots.values[_PATH] = path
    # `cast` returns its second argument.
    file.slots.values["read"] = Bound(Bound(External("typing.cast"), file), text)
    return file


def path_of(value: Value) -> Value | None:
    return value.slots.values.get(_PATH) if isinstance(value, Unknown) else None
