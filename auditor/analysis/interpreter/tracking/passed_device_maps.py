"""A `device_map` on its way through a dict of options whose other entries the scan cannot see."""

from auditor.analysis.domain.choices import or_else
from auditor.analysis.domain.values import MISSING, NONE, Arguments, Const, Container, Method, Unknown, Value
from auditor.analysis.interpreter.python import containers
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.tracking.device_maps import KEY


def note_default(m: Machine, method: Method, arguments: Arguments) -> None:
    """Before `options.setdefault("device_map", ...)`."""
    mapping, key = method.receiver, arguments.get(0)
    if method.name == "setdefault" and key == Const(KEY) and isinstance(mapping, Container) and not mapping.exact:
        containers.set_item(m, mapping, key, containers.lookup(m, mapping, key, or_else(arguments.get(1), NONE)))


def note_copied(m: Machine, target: Container, entry: Value) -> None:
    """A copy of unknown options keeps the map that the code has put in them."""
    source = entry.owner if isinstance(entry, Unknown) and not entry.name else None
    if isinstance(source, Unknown) and (written := m.read(source.slots, KEY)) is not MISSING:
        m.write(target.entries, KEY, or_else(written, m.read(target.entries, KEY)))
