"""The methods of a path that read its file."""

from auditor.analysis.domain.values import Arguments, Const, Text, Unknown, Value
from auditor.analysis.interpreter.tracking.open_files import encoding_given, opened

# Where each takes its mode and its encoding.
_POSITIONS = {"open": (0, 2), "read_text": (None, 0)}


def call(path: Value | None, name: str, arguments: Arguments) -> Value | None:
    if name in _POSITIONS and (isinstance(path, (Const, Text)) or (isinstance(path, Unknown) and path.input)):
        return opened(path, encoding_given(arguments, *_POSITIONS[name]))
    return None
