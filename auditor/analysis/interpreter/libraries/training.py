"""The effects with which stubs describe models, checkpoints and training."""

from functools import partial

from auditor.analysis.domain.choices import boolean, when_equal
from auditor.analysis.domain.values import (
    FALSE,
    NONE,
    TRUE,
    Arguments,
    Class,
    Const,
    Container,
    External,
    Instance,
    Unknown,
    Value,
    may_have_graph,
    options,
    string_of,
)
from auditor.analysis.interpreter.libraries import cuda, native
from auditor.analysis.interpreter.python import classes
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.python.predicates import truth
from auditor.analysis.interpreter.tracking import device_maps, hidden_collectives, models, neighbours, tensors
from auditor.analysis.interpreter.tracking.loaders import unknown_batches
from auditor.analysis.interpreter.tracking.state import ThreadState
from auditor.analysis.timeline.events.device import CheckpointLoaded, CheckpointSaved, GpusProbed
from auditor.analysis.timeline.events.models import ModelLoaded, OptimizerStep, Sharded, WeightsSaved


@native("fx.swap_grad")
def _swap_grad(m: Machine, arguments: Arguments) -> Value:
    """Sets the grad mode, and returns what it was."""
    # Only this path's mode, since a larger condition would be cut down to an opaque one and come back wrong.
    before = boolean(m.simplify(m.state(ThreadState).grad))
    m.state(ThreadState).grad = m.on_path(truth(m, arguments.get(0)), m.state(ThreadState).grad)
    return before


@native("torch.is_grad_enabled")
def _is_grad_enabled(m: Machine, arguments: Arguments) -> Value:
    return boolean(m.simplify(m.state(ThreadState).grad))


@native("torch.is_tensor")
def _is_tensor(m: Machine, arguments: Arguments) -> Value:
    def one(value: Value) -> Value:
        return FALSE if not isinstance(value, Unknown) else TRUE if may_have_graph(value) else Unknown()

    return m.each(arguments.get(0), one)


@native("fx.run_model")
def _run_model(m: Machine, arguments: Arguments) -> Value:
    """(model, *inputs)"""
    rest = arguments.skip(1)
    return m.each(
        arguments.get(0), lambda one: models.run(m, one, rest) if isinstance(one, (Instance, Unknown)) else one
    )


@native("fx.through_layer")
def _through_layer(m: Machine, arguments: Arguments) -> Value:
    """(layer, *inputs): the output of one of torch's own layers, which has weights."""
    layer = arguments.get(0)
    assert isinstance(layer, Instance)
    output = models.opaque_output(m, layer, arguments.skip(1))
    output.role = "tensor"
    return output


@native("fx.derived")
def _derived(m: Machine, arguments: Arguments) -> Value:
    return tensors.derive(m, arguments.values(), tensor=True)


@native("torch.nn.Parameter", "torch.nn.parameter.Parameter")
def _parameter(m: Machine, arguments: Arguments) -> Value:
    return tensors.fresh(m) if arguments.get(1, "requires_grad") == FALSE else tensors.weights(m)


@native("fx.as_model")
def _as_model(m: Machine, arguments: Arguments) -> Value:
    for _, value in options(arguments.get(0)):
        if isinstance(value, Unknown) and not value.role:
            value.role = "model"
    return arguments.get(0)


@native("fx.step")
def _step(m: Machine, arguments: Arguments) -> Value:
    m.emit(OptimizerStep(m.now()))
    return NONE


@native("fx.batches")
def _batches(m: Machine, arguments: Arguments) -> Value:
    return hidden_collectives.note_batches(m, unknown_batches())


@native("fx.load_checkpoint")
def _load_checkpoint(m: Machine, arguments: Arguments) -> Value:
    """(what, path, map_location, returns_contents=False)"""
    what, result = string_of(arguments.get(0)) or "", Unknown()
    search = partial(neighbours.search_project, m.project)
    builds_a_model = arguments.keywords.get("returns_contents") != TRUE
    load = CheckpointLoaded(m.now(), what, arguments.get(1), arguments.get(2), result, search, builds_a_model)
    result.loaded = m.emit(load)
    cuda.place(m, f"{what} to the current device", arguments.get(2))
    return result


@native("torch.save")
def _save(m: Machine, arguments: Arguments) -> Value:
    m.emit(CheckpointSaved(m.now(), arguments.get(1, "f"), arguments.get(0, "obj")))
    m.emit(WeightsSaved(m.now(), None, arguments.get(0, "obj")))
    return NONE


@native("torch.distributed.checkpoint.format_utils.dcp_to_torch_save")
def _merge_shards(m: Machine, arguments: Arguments) -> Value:
    m.emit(CheckpointSaved(m.now(), arguments.get(1, "torch_save_path"), NONE, on_host=True))
    return NONE


@native("deepspeed.utils.zero_to_fp32.convert_zero_checkpoint_to_fp32_state_dict")
def _merge_partitions(m: Machine, arguments: Arguments) -> Value:
    m.emit(CheckpointSaved(m.now(), arguments.get(1, "output_dir"), NONE, on_host=True))
    return NONE


@native("fx.load_pretrained")
def _load_pretrained(m: Machine, arguments: Arguments) -> Value:
    """(cls, device_map, implied): a model that cannot be seen into, in eval mode."""
    cls = arguments.get(0)
    model = classes.blank(m, cls) if isinstance(cls, Class) else Unknown(role="model")
    model.slots.values[models.TRAINING] = FALSE
    device_map = device_maps.resolve(m, arguments.get(1))
    written_at = [
        (when, at)
        for when, one in options(arguments.get(1))
        if (at := one.made_at if isinstance(one, Container) else one.at if isinstance(one, Const) else None)
    ]
    m.emit(ModelLoaded(m.now(), model, device_map, truth(m, arguments.get(2)), written_at))
    return model


@native("fx.shard")
def _shard(m: Machine, arguments: Arguments) -> Value:
    """(api, model, policy, strategy, asked_at=None)"""
    unsharded = when_equal(arguments.get(3), Const("NO_SHARD"))
    for when, strategy in options(arguments.get(3)):
        if isinstance(strategy, External) and strategy.name.endswith("NO_SHARD"):
            unsharded |= when
    asked_at = arguments.get(None, "asked_at")
    without_policy = when_equal(arguments.get(2), NONE) & ~unsharded
    place = asked_at.at if isinstance(asked_at, Const) else None
    m.emit(Sharded(m.now(), string_of(arguments.get(0)) or "", arguments.get(1), without_policy, place))
    return NONE


@native("fx.probe_gpus")
def _probe_gpus(m: Machine, arguments: Arguments) -> Value:
    """(count, auto_select=<the argument, if that is how it was asked for>)"""
    if "auto_select" in arguments.keywords:
        asked = arguments.keywords["auto_select"]
        given = ~when_equal(asked, Const("not given"))
        m.emit(GpusProbed(m.now(given), "auto_select_gpus", truth(m, asked), arguments.get(0)))
    else:
        m.emit(GpusProbed(m.now(), "find_usable_cuda_devices", m.path, arguments.get(0)))
    return NONE
