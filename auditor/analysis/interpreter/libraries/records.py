"""Named tuples, in which models return their outputs and replay buffers keep their transitions."""

from auditor.analysis.domain.values import Arguments, Class, Container, Slots, Unknown, Value, string_of
from auditor.analysis.interpreter.libraries import native
from auditor.analysis.interpreter.python.machine import Machine


@native("collections.namedtuple")
def _namedtuple(m: Machine, arguments: Arguments) -> Value:
    name, fields = string_of(arguments.get(0, "typename")), arguments.get(1, "field_names")
    if isinstance(fields, Container):
        annotated = [string_of(field) or "" for field in fields.contents()] if fields.exact else []
    else:
        annotated = (string_of(fields) or "").replace(",", " ").split()
    if not name or not annotated or "" in annotated:
        return Unknown()
    return Class(
        name, Slots(m.path, f"{name}."), [], in_project=True, open=True, annotated=annotated, is_dataclass=True
    )
