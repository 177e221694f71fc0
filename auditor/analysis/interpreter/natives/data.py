"""The effects with which stubs describe loaders and samplers."""

from auditor.analysis.events import EpochSet, LoaderPassed
from auditor.analysis.interpreter.machine import Machine
from auditor.analysis.interpreter.natives import native
from auditor.analysis.values import NONE, TRUE, Arguments, Instance, Value, options


@native("fx.pass_over")
def _pass_over(m: Machine, arguments: Arguments) -> Value:
    """(sampler, batch_sampler), from a loader's `__iter__`. A framework's own loop reseeds its samplers."""
    if not (m.frame.caller and m.frame.caller.scope.module.shown):
        return NONE
    batches = arguments.get(1)
    inner = m.read(batches.slots, "sampler") if isinstance(batches, Instance) else None
    for when, sampler in options(inner or arguments.get(0)):
        # A subclass may draw its order in a way of its own.
        is_stock = isinstance(sampler, Instance) and not sampler.cls.in_project
        shuffles = isinstance(sampler, Instance) and is_stock and m.read(sampler.slots, "_shuffles") == TRUE
        shuffled_by = sampler if isinstance(sampler, Instance) and shuffles else None
        m.emit(LoaderPassed(m.now(when), shuffled_by, batched=bool(inner), with_gradients=bool(m.grad & m.path)))
    return NONE


@native("fx.set_epoch")
def _set_epoch(m: Machine, arguments: Arguments) -> Value:
    """(sampler)"""
    for when, sampler in options(arguments.get(0)):
        if isinstance(sampler, Instance):
            m.emit(EpochSet(m.now(when), sampler))
    return NONE
