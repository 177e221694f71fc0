"""The ways to put work on a GPU without moving a tensor: a default device, a scope, a library's keyword."""

import re

from msgspec import Struct, field
from packaging.version import Version

from auditor.analysis.domain.choices import or_else
from auditor.analysis.domain.values import (
    FALSE,
    MISSING,
    NONE,
    Arguments,
    Const,
    Container,
    Device,
    Rank,
    Slots,
    Text,
    Unknown,
    Value,
    options,
)
from auditor.analysis.interpreter import libraries
from auditor.analysis.interpreter.libraries import cuda
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.tracking.state import ProcessState
from auditor.analysis.timeline.events.device import DeviceNamed, DriverImported, StateRestored
from auditor.frameworks.cuda_calls import DEEPSPEED_CHECKS_THROUGH_NVML, NVML_CHECK
from auditor.frameworks.tensors import FACTORIES
from auditor.sources.python import ir
from auditor.sources.python.walking import last_name, walk

# The others take their device from a tensor or an array, or are tied to the CPU by their type.
_FOLLOW_THE_DEFAULT = frozenset(
    name for name in FACTORIES if not re.search(r"_like$|^new_|^from_|Tensor$", name)
) | {"as_tensor"}  # fmt: skip
_WITHOUT_WEIGHTS = re.compile(r"tokenizer|processor|extractor|config|scheduler", re.IGNORECASE)
_RESTORES = re.compile(r"_?(load|set)_\w*state_dict\w*")


class DefaultDevice(Struct):
    slots: Slots = field(default_factory=Slots)


def set_default(m: Machine, device: Value) -> None:
    m.write(m.state(DefaultDevice).slots, "device", device)


def new_tensor(m: Machine, name: str, arguments: Arguments) -> None:
    """A function of torch, or a tensor's method."""
    if "device" in arguments.keywords:
        cuda.place(m, f"`{name}(device=...)`", arguments.keywords["device"])
    elif name in _FOLLOW_THE_DEFAULT and not arguments.more_keywords:
        default = m.read(m.state(DefaultDevice).slots, "device")
        if default is not MISSING:
            cuda.place(m, f"`{name}()`, with CUDA as the default device,", default)
    elif name == "type" and len(arguments.positional) > 1:
        cuda.place(m, "`.type()`", cuda.device_of_type(arguments.positional[1]))


def enter(m: Machine, manager: Value) -> None:
    """`with torch.device(...)` is there to allocate, usually in layers that the scan does not look into."""
    if any(isinstance(option, Device) for _, option in options(manager)):
        cuda.place(m, "`with torch.device(...)`", manager)


def call_unseen(m: Machine, name: str, arguments: Arguments, owner: Value | None = None) -> None:
    """A function or method that the scan cannot see into, outside torch."""
    keywords = arguments.keywords
    if "device_map" in keywords and (name.startswith("from_") or name == "pipeline"):
        if _loads_weights(m.site.node) and (load := libraries.find("fx.load_pretrained")):
            load(m, Arguments([NONE, keywords["device_map"], FALSE]))
    elif "device" in keywords:
        m.emit(DeviceNamed(m.now(), cuda.as_device(m, keywords["device"])))
    if _RESTORES.fullmatch(name) and arguments.positional:
        m.emit(StateRestored(m.now(), arguments.positional[-1], arguments.positional[0]))
    # A stream has a device of its own, and Horovod's `synchronize` takes a handle.
    is_bare = name == "synchronize" and not arguments.values()
    if is_bare and isinstance(owner, Unknown) and "device" not in owner.slots.values:
        wait_for_event(m)


def import_library(m: Machine, package: str) -> None:
    """DeepSpeed looks for an accelerator as it loads, with `is_available()`."""
    if package != "deepspeed":
        return
    environment = m.state(ProcessState).environment
    if Version(m.versions[package].version) >= DEEPSPEED_CHECKS_THROUGH_NVML:
        m.write(environment, NVML_CHECK, or_else(m.read(environment, NVML_CHECK), Const("1")))
    if not cuda.checks_through_nvml(m) and m.read(environment, "DS_ACCELERATOR") is MISSING:
        m.emit(DriverImported(m.now(), "importing `deepspeed`"))


def return_to_unknown_caller(m: Machine, result: Value) -> None:
    """A library function may return a device as text, or as a `device_map`."""
    for when, option in options(result):
        if isinstance(option, Container) and option.kind == "dict":
            option = m.read(option.entries, "")
        elif not isinstance(option, Text):
            continue
        if any(isinstance(one, (Rank, Text)) for _, one in options(option)):
            m.emit(DeviceNamed(m.now(when), cuda.as_device(m, option), only_built=True))


def _loads_weights(call: ir.Node) -> bool:
    """Scripts often hand one dict of options to the tokenizer too, which ignores the map."""
    parts = walk([call.callee]) if isinstance(call, ir.Call) else ()
    return not any(_WITHOUT_WEIGHTS.search(last_name(part)) for part in parts)


def wait_for_event(m: Machine) -> None:
    """Torch calls the runtime with no device guard, which sets up the thread's current device, not the event's."""
    if m.context.nearest("thread"):
        cuda.place(m, "`Event.synchronize()`", cuda.CURRENT, "if no other GPU is current in the thread")
