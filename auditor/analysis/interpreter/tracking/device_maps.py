"""What a `device_map` is by the time that it reaches `from_pretrained`."""

from collections.abc import Hashable

from packaging.version import Version

from auditor.analysis.domain.choices import choose
from auditor.analysis.domain.conditions import new_condition
from auditor.analysis.domain.values import MISSING, NONE, Const, Container, Device, Rank, Unknown, Value, options
from auditor.analysis.interpreter.libraries import cuda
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
