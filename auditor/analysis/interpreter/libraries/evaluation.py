"""What a Transformers Trainer keeps while it evaluates."""

from auditor.analysis.domain.choices import or_else, when_equal
from auditor.analysis.domain.conditions import ALWAYS, NEVER, Condition, any_of, certain
from auditor.analysis.domain.methods import method_named
from auditor.analysis.domain.values import (
    MISSING,
    NONE,
    Arguments,
    Bound,
    Const,
    Function,
    Instance,
    Unknown,
    Value,
    built_at,
    instances_in,
    options,
    string_of,
)
from auditor.analysis.interpreter.libraries import native
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.python.predicates import compare, truth
from auditor.analysis.interpreter.tracking.logits import vocabulary_head
from auditor.analysis.timeline.events.memory import LogitsKept
from auditor.analysis.timeline.events.models import LibraryPass
from auditor.sources.python.walking import called_names

# TRL's other trainers have a `prediction_step` of their own, which returns little.
_STOCK_TRAINERS = ("Trainer", "Seq2SeqTrainer", "SFTTrainer")
_OWN_EVALUATION = ("prediction_step", "evaluation_loop", "prediction_loop")


@native("fx.keeps_logits")
def _keeps_logits(m: Machine, arguments: Arguments) -> Value:
    """(trainer, "train" | "evaluate" | "predict")"""
    trainer, method = arguments.get(0), string_of(arguments.get(1))
    by_project = m.frame.caller is not None and bool(m.frame.caller.scope.module.shown)
    if not isinstance(trainer, Instance) or not by_project:
        return NONE
    if method != "train":
        m.emit(LibraryPass(m.now()))
    kind = next(cls.name for cls in trainer.cls.lineage if not cls.in_project)
    if kind not in _STOCK_TRAINERS or any(method_named(trainer.cls, name) for name in _OWN_EVALUATION):
        return NONE
    if method == "train" and _replaces_evaluate(trainer):
        return NONE
    model, metrics = m.read(trainer.slots, "model"), m.read(trainer.slots, "compute_metrics")
    head = vocabulary_head(model, m.path)
    if head is None and kind != "SFTTrainer":
        return NONE
    # Scripts pass both functions under one test, which the scan may not recognise as the same.
    reduced = ~when_equal(m.read(trainer.slots, "preprocess_logits_for_metrics"), NONE)
    when = (head.when if head else ALWAYS) & ~reduced.possibly()
    when &= ~_is_on(m, trainer, "prediction_loss_only")
    if kind == "Seq2SeqTrainer":
        # Scripts leave this one to their command line, and their metrics work only with it.
        when &= when_equal(_setting(m, trainer, "predict_with_generate"), Const(False), MISSING)
    if method != "predict":
        when &= _takes_all_at_once(metrics) & ~_is_on(m, trainer, "batch_eval_metrics")
    if method == "train":
        when &= _evaluates(m, trainer)
    made_at = built_at(trainer) or m.site.location
    on_host = _is_on(m, trainer, "eval_accumulation_steps")
    m.emit(LogitsKept(m.now(when), head.model if head else None, made_at, method == "predict", on_host))
    return NONE


def _replaces_evaluate(trainer: Instance) -> bool:
    own = method_named(trainer.cls, "evaluate")
    return own is not None and called_names(own.definition.body).isdisjoint(("evaluate", "evaluation_loop"))


def _setting(m: Machine, trainer: Instance, name: str) -> Value:
    """Missing if it was not given."""
    settings = next(instances_in(m.read(trainer.slots, "args")), None)
    return m.read(settings.slots, name) if settings else Unknown()


def _is_on(m: Machine, trainer: Instance, name: str) -> Condition:
    return truth(m, or_else(_setting(m, trainer, name), NONE))


def _evaluates(m: Machine, trainer: Instance) -> Condition:
    strategies = [or_else(_setting(m, trainer, name), NONE) for name in ("eval_strategy", "evaluation_strategy")]
    asked = any_of(
        when & ~compare(m, one, "==", Const("no"))
        for strategy in strategies
        for when, one in options(strategy)
        if one != NONE and not getattr(one, "name", "").endswith(".NO")
    )
    return asked & ~when_equal(m.read(trainer.slots, "eval_dataset"), NONE)


def _takes_all_at_once(metrics: Value) -> Condition:
    """When there is a `compute_metrics`, and it lacks the parameter that `batch_eval_metrics` calls it with."""

    def takes(one: Value) -> Condition:
        function = one.function if isinstance(one, Bound) else one
        if isinstance(one, Instance):
            function = method_named(one.cls, "__call__") or one
        if isinstance(function, Function):
            return certain(all(parameter.name != "compute_result" for parameter in function.definition.parameters))
        # An unknown without a history is what a `**` may or may not have brought.
        return NEVER if one in (NONE, MISSING) or (isinstance(one, Unknown) and not one.made_at) else ALWAYS

    return any_of(when & takes(one) for when, one in options(metrics))
