"""Devices, their selection, and the calls that touch CUDA. The machine is taken to have several NVIDIA GPUs."""

from msgspec import Struct

from auditor.analysis.domain import texts
from auditor.analysis.domain.choices import boolean, choose, or_else
from auditor.analysis.domain.conditions import ALWAYS, NEVER, Condition, any_of, new_condition
from auditor.analysis.domain.devices import follows_the_rank, placements
from auditor.analysis.domain.rank_variation import From, comes_from
from auditor.analysis.domain.values import (
    FALSE,
    MISSING,
    NONE,
    TRUE,
    Arguments,
    Const,
    Count,
    DefaultIndex,
    Device,
    External,
    Rank,
    Text,
    Unknown,
    Value,
    options,
    string_of,
)
from auditor.analysis.interpreter.libraries import native
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.python.predicates import compare, truth
from auditor.analysis.interpreter.tracking import neighbours, tensors
from auditor.analysis.interpreter.tracking.state import JobState, ProcessState, ThreadState, calls_of_this_torch
from auditor.analysis.timeline.events.data import MovedToSetting
from auditor.analysis.timeline.events.device import (
    CudaUsed,
    DeviceNamed,
    DeviceScopeMade,
    DeviceSelected,
    SelectionHidden,
)
from auditor.frameworks.conventions import DEVICE_NAME
from auditor.frameworks.cuda_calls import LEAVE_UNINITIALISED, NVML_CHECK, PIN_MEMORY
from auditor.frameworks.ranks import rank_scope
from auditor.frameworks.tensors import FACTORIES
from auditor.sources.python import ir
from auditor.sources.python.walking import last_name

CURRENT = Device("cuda")
_TORCH_LOSSES = frozenset(
    f"{name}Loss" for name in ("CrossEntropy", "NLL", "MSE", "L1", "SmoothL1", "BCE", "BCEWithLogits", "KLDiv", "CTC")
)
_KINDS = ("cuda", "cpu", "meta", "mps", "xpu", "npu", "xla", "hpu")


class OwnGpu(Struct):
    """When the process first put something on a GPU that it named by its rank."""

    used: Condition = NEVER


def as_device(m: Machine, value: Value) -> Value:
    """A `Device` for each option of `value` that names one. Other options are kept as they are."""
    neighbours.look_around(m)
    return choose((when, _as_device(m, option)) for when, option in options(value))


def _as_device(m: Machine, value: Value) -> Value:
    if (name := string_of(value)) is not None:
        kind, _, index = name.partition(":")
        at = value.at if isinstance(value, Const) else None
        return Device(kind, Const(int(index)) if index.isdecimal() else None, at) if kind in _KINDS else value
    if isinstance(value, Text) and len(value.parts) > 1:
        return _from_text(m, value)
    if isinstance(value, Const):
        return Device("cuda", value) if type(value.value) is int and value.value >= 0 else value
    if isinstance(value, (Rank, DefaultIndex)) or (isinstance(value, Unknown) and _is_a_rank(value)):
        return Device("cuda", value)
    if isinstance(value, Unknown) and value.input and value.input.default:
        default = as_device(m, value.input.default)
        if any(isinstance(option, Device) for _, option in options(default)):
            left = left_at_default(m, value)
            return choose([(left, default), (~left, value)])
    return value


def _is_a_rank(value: Unknown) -> bool:
    """By its name, or as a number that was computed from one."""
    is_arithmetic = not (value.role or value.needs_proof or value.selects or value.owner)
    return value.is_the_rank or bool(rank_scope(value.name)) or (is_arithmetic and comes_from(value, From.RANK))


def _from_text(m: Machine, text: Text) -> Value:
    first, *rest = text.parts
    if not isinstance(first, Const):
        # `f"{kind}:{rank}"`
        kinds = [(when, one) for when, one in options(as_device(m, first))]
        named = [(when, texts.join([one, *rest])) for when, one in kinds if isinstance(one, Device)]
        return choose([*((when, as_device(m, one)) for when, one in named), (~any_of(w for w, _ in named), text)])
    if first.value != "cuda:":
        return text
    return choose((when, Device("cuda", index, first.at)) for when, index in options(rest[0]))


def device_of_type(kind: Value) -> Value:
    """For a legacy tensor type, as a class or by name."""

    def one(option: Value) -> Value:
        name = option.name if isinstance(option, External) else string_of(option) or ""
        return CURRENT if name.startswith("torch.cuda.") else NONE

    return choose((when, one(option)) for when, option in options(kind))


def left_at_default(m: Machine, value: Unknown) -> Condition:
    assert value.input and value.input.default
    key = ("default", None)
    if key not in value.slots.values:
        label, default = value.input.label, value.input.default
        clause = f"unless `{label}` is overridden" if value.input.under else f"when `{label}` is left at its default"
        said = new_condition(("", clause), default=False)
        value.slots.values[key] = boolean(
            said & (compare(m, value, "==", default) if isinstance(default, Const) else ALWAYS)
        )
    return truth(m, value.slots.values[key])


def place(m: Machine, what: str, target: Value, only: str | None = None) -> CudaUsed:
    """Records an allocation, if the target may be a GPU."""
    device = as_device(m, target)
    on_gpu = any_of(when for when, one in options(device) if isinstance(one, Device) and one.kind == "cuda")
    use = m.emit(CudaUsed(m.now(on_gpu), what, "context", device, only))
    own = m.state(OwnGpu)
    if not own.used and placements(device)["own"]:
        own.used = m.path
    return use


def _pin(m: Machine, what: str) -> CudaUsed:
    row = calls_of_this_torch(m)[PIN_MEMORY]
    use = place(m, what, CURRENT, row.only)
    use.unless = row.unless
    return use


def move(m: Machine, method: str, arguments: Arguments) -> None:
    target = arguments.get(0, "device")
    if method == "pin_memory":
        _pin(m, "`.pin_memory()`").call = PIN_MEMORY
    elif not _moves_a_bare_loss(m.site.node):
        place(m, f"`.{method}()`", _or_current(target) if method == "cuda" else target)
        if (
            isinstance(target, Unknown)
            and target.input
            and not target.input.default
            and DEVICE_NAME.search(target.name)
        ):
            m.emit(MovedToSetting(m.now(), target.input.label))


def _moves_a_bare_loss(call: ir.Node) -> bool:
    """`nn.CrossEntropyLoss().cuda()` has no tensor to move."""
    match call:
        case ir.Call(callee=ir.Attribute(value=ir.Call(callee=loss, arguments=given))):
            plain = all(isinstance(argument.value, ir.Constant) for argument in given)
            return plain and last_name(loss) in _TORCH_LOSSES
    return False


def select(
    m: Machine, by: str, *, isolates: bool = False, only: Condition = ALWAYS, device: Value | None = None
) -> DeviceSelected:
    neighbours.look_around(m)
    event = m.emit(DeviceSelected(m.now(only), by, isolates, device=device))
    m.state(ThreadState).selected |= event.guard
    if isolates:
        m.state(ProcessState).isolated |= event.guard
    return event


def call_from_table(m: Machine, name: str, arguments: Arguments) -> Value:
    row, last = calls_of_this_torch(m)[name], name.rpartition(".")[2]
    target = _or_current(arguments.get(0, "device")) if row.takes_device else CURRENT
    if row.selects_device:
        # Without an index it selects the device that is already current.
        found = placements(device := as_device(m, target))
        select(m, f"`{last}`", only=~found["current"] & ~found["stale"] & ~found["host"], device=device)
        return NONE
    if last == "empty_cache" and name.startswith("torch.cuda."):
        with m.assuming(m.state(OwnGpu).used):
            use = place(m, "`empty_cache()`", CURRENT, "on releases of torch that set up the current device for it")
            use.unless, use.call = "other-release", name
    if row.effect == "nothing":
        return Count("gpus") if last == "device_count" else Unknown()
    if row.unless == "nvml-check" and checks_through_nvml(m):
        return TRUE
    effect = "driver" if arguments.get(None, "including_emulation") == FALSE else row.effect
    event = m.emit(CudaUsed(m.now(), f"`{last}()`", effect, as_device(m, target), row.only, row.unless, name))
    if last in ("current_device", "current_device_index"):
        return current_index(m, event)
    if last in ("current_stream", "default_stream", "Stream"):
        stream = Unknown(last)
        stream.slots.values["device"] = choose([(event.unselected, event.device), (~event.unselected, Unknown())])
        return stream
    return TRUE if last == "is_available" else Count("gpus") if last == "device_count" else Unknown()


def checks_through_nvml(m: Machine) -> bool:
    """Importing Lightning sets the variable."""
    is_set = m.read(m.state(ProcessState).environment, NVML_CHECK) == Const("1")
    return is_set or "lightning" in m.state(JobState).frameworks


def _when_initialised(m: Machine) -> Condition:
    """`torch.cuda.is_initialized()`, as far as the process's own calls of the table's functions settle it."""
    process = m.context.nearest("process")
    uses = (one for one in m.events if isinstance(one, CudaUsed) and one.context.nearest("process") is process)
    return any_of(
        use.guard for use in uses if use.call.startswith("torch.cuda.") and use.call not in LEAVE_UNINITIALISED
    )


def current_index(m: Machine, read: CudaUsed) -> Value:
    selected = read.moment.selected.possibly()
    return choose([(selected, Rank("local")), (~selected, DefaultIndex(read))])


def _or_current(target: Value) -> Value:
    return choose((when, CURRENT if one in (MISSING, NONE) else one) for when, one in options(target))


@native("torch.device")
def _device(m: Machine, arguments: Arguments) -> Value:
    def build(device: Value, index: Value) -> Value:
        if not isinstance(device, Device):
            return Device("cuda", index, m.site.location) if follows_the_rank(index) else device
        return Device(device.kind, device.index if index == NONE else index, device.at or m.site.location)

    indices = or_else(arguments.get(1, "index"), NONE)
    devices = as_device(m, or_else(arguments.get(0, "type"), arguments.get(None, "device")))
    built = m.each(devices, lambda device: m.each(indices, lambda index: build(device, index)))
    m.emit(DeviceNamed(m.now(), built, only_built=True))
    return built


@native("torch.accelerator.current_accelerator")
def _current_accelerator(m: Machine, arguments: Arguments) -> Value:
    return CURRENT


@native("torch.get_device_module")
def _device_module(m: Machine, arguments: Arguments) -> Value:
    return External("torch.cuda")


@native("torch.accelerator.set_device_idx")
def _set_device_idx(m: Machine, arguments: Arguments) -> Value:
    return call_from_table(m, "torch.accelerator.set_device_index", arguments)


@native(*(f"torch.{module}.is_available" for module in ("backends.mps", "mps", "xpu", "npu", "mlu", "mtia")))
def _other_accelerator(m: Machine, arguments: Arguments) -> Value:
    return FALSE


@native(*(f"torch.cuda.{name}" for name in FACTORIES if name.endswith("Tensor")))
def _legacy_tensor(m: Machine, arguments: Arguments) -> Value:
    place(m, "this tensor type", _or_current(arguments.get(None, "device")))
    return tensors.fresh(m)


@native("fx.use_cuda")
def _use_cuda(m: Machine, arguments: Arguments) -> Value:
    """(what, device=the current one)"""
    place(m, string_of(arguments.get(0)) or "", _or_current(arguments.get(1)))
    return NONE


@native("fx.pin_memory")
def _pin_memory(m: Machine, arguments: Arguments) -> Value:
    """(what)"""
    _pin(m, string_of(arguments.get(0)) or "")
    return NONE


@native("fx.takes_device")
def _takes_device(m: Machine, arguments: Arguments) -> Value:
    """(name of a call in the table)"""
    return TRUE if calls_of_this_torch(m)[string_of(arguments.get(0)) or ""].takes_device else FALSE


@native("fx.select_device")
def _select_device(m: Machine, arguments: Arguments) -> Value:
    """(by, by_lightning=False, unless_initialised=False)"""
    skipped = _when_initialised(m) if arguments.keywords.get("unless_initialised") == TRUE else NEVER
    selection = select(m, string_of(arguments.get(0)) or "", only=~skipped | m.state(ThreadState).selected)
    selection.by_lightning = arguments.keywords.get("by_lightning") == TRUE
    return NONE


@native("fx.show_one_gpu")
def _show_one_gpu(m: Machine, arguments: Arguments) -> Value:
    """(by). The process sees only its rank's GPU."""
    m.emit(DeviceSelected(m.now(), string_of(arguments.get(0)) or "", isolates=True))
    m.state(ProcessState).isolated |= m.path
    return NONE


@native("fx.swap_selected")
def _swap_selected(m: Machine, arguments: Arguments) -> Value:
    """(selected, by=None): sets whether the current device is the rank's, and returns whether it was."""
    before = boolean(m.state(ThreadState).selected)
    wanted = truth(m, arguments.get(0))
    if by := string_of(arguments.get(1)):
        m.emit(DeviceSelected(m.now(wanted), by, temporary=True))
    m.state(ThreadState).selected = m.on_path(wanted, m.state(ThreadState).selected)
    return before


@native("fx.device_scope_made")
def _device_scope_made(m: Machine, arguments: Arguments) -> Value:
    m.emit(DeviceScopeMade(m.now()))
    return NONE


@native("fx.names_a_gpu")
def _names_a_gpu(m: Machine, arguments: Arguments) -> Value:
    found = placements(as_device(m, arguments.get(0)))
    return boolean(found["own"] | found["fixed"] | found["unknown"])


@native("fx.own_device")
def _own_device(m: Machine, arguments: Arguments) -> Value:
    return Device("cuda", Rank("local"))


@native("fx.may_have_selected")
def _may_have_selected(m: Machine, arguments: Arguments) -> Value:
    """The framework selects the device somewhere that the scan did not see."""
    m.emit(SelectionHidden(m.now()))
    return NONE
