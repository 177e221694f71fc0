"""What a `device_map` is by the time that it reaches `from_pretrained`."""

from collections.abc import Hashable

from packaging.version import Version

from auditor.analysis.domain.choices import choose, or_else
from auditor.analysis.domain.conditions import new_condition
from auditor.analysis.domain.values import (
    MISSING,
    NONE,
    Arguments,
    Const,
    Container,
    Device,
    Method,
    Rank,
    Unknown,
    Value,
    options,
)
from auditor.analysis.interpreter.libraries import cuda
from auditor.analysis.interpreter.python import containers
from auditor.analysis.interpreter.python.machine import Machine

KEY = "device_map"
# From this release of Transformers on, the string "cuda" means the GPU that `LOCAL_RANK` names.
_CUDA_IS_THE_LOCAL_RANK = Version("5.0")


def resolve(m: Machine, device_map: Value) -> Value:
    """A strategy's name, or the one device that the whole model goes to."""
    return choose((when, _resolve(m, one)) for when, one in options(device_map))


def _resolve(m: Machine, value: Value) -> Value:
    if isinstance(value, Container) and value.kind == "dict":
        whole = m.read(value.entries, "")
        return Unknown() if whole is MISSING else cuda.as_device(m, whole)
    if isinstance(value, Unknown) and value.input and isinstance(value.input.default, Const):
        left = cuda.left_at_default(m, value)
        return choose([(left, _resolve(m, value.input.default)), (~left, Unknown())])
    if value == Const("cuda") and Version(m.versions["transformers"].version) >= _CUDA_IS_THE_LOCAL_RANK:
        return Device("cuda", Rank("local"))
    return cuda.as_device(m, value)


def or_default(key: Hashable, given: Value, default: Value) -> Value:
    """An entry of options that the scan cannot see. Few callers pass a map, so its default is what counts."""
    if key != KEY or default in (MISSING, NONE):
        return given
    left = new_condition(("", f"unless `{KEY}` is passed in"), default=False)
    return choose([(left, default), (~left, given)])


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
