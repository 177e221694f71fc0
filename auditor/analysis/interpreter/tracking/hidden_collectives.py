"""Finds the collectives that hide in a library's functions, methods and properties."""

import re
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext

from packaging.version import Version

from auditor.analysis.domain.choices import boolean, when_equal
from auditor.analysis.domain.conditions import ALWAYS, NEVER, Condition, any_of
from auditor.analysis.domain.methods import receiver_of
from auditor.analysis.domain.model_parts import is_model, parts_of
from auditor.analysis.domain.values import (
    FALSE,
    NONE,
    TRUE,
    Arguments,
    Bound,
    Container,
    External,
    Instance,
    Unknown,
    Value,
    is_tensor,
    options,
)
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.python.predicates import truth
from auditor.analysis.interpreter.python.surroundings import body_of, statements_on_the_way
from auditor.analysis.interpreter.tracking import rank_dependence
from auditor.analysis.interpreter.tracking.state import JobState, ThreadState
from auditor.analysis.timeline.events.ranks import (
    KEEPS_BUFFERS,
    SPLIT,
    CollectiveCalled,
    MayBeCollective,
    UnevenInputsAllowed,
)
from auditor.frameworks import collectives as table
from auditor.frameworks.collectives import Disguise
from auditor.frameworks.conventions import RECEIVER_NAMES, RECEIVER_NAMES_BY_FRAMEWORK, SHARDING_NAME
from auditor.model.finding import Location
from auditor.sources.files.reading import read_text
from auditor.sources.python import ir
from auditor.sources.python.walking import walk

_TURNS_SHARDING_ON = re.compile(
    r"distributed_type: *['\"]?(deepspeed|fsdp)|^(?=.*accelerate config)(?=.*(deepspeed|fsdp))", re.IGNORECASE
)
_GATHERS_WEIGHTS = ("state_dict", "load_state_dict", "clip_grad_norm_")
# Hidden attributes of a metric: it was told not to share its state; its result is cached.
_ALONE, _COMPUTED = "<alone>", "<computed>"


def note_call(m: Machine, when: Condition, callee: Value, name: str, arguments: Arguments, *, since: int) -> None:
    """After a call of something outside the project. A stub may have reported it already."""
    receiver = receiver_of(callee)
    if name in ("Join", "join_uneven_inputs") or (name == "join" and receiver and is_model(receiver)):
        m.emit(UnevenInputsAllowed(m.now(when)))
    if _is_metric(callee) or (receiver and _is_metric(receiver)):
        _note_use_of_metric(m, when, receiver or callee, name if receiver else "update")
    elif is_model(callee):
        _note_use_of_model(m, when, callee, "forward")
    elif receiver and is_model(receiver) and name in (*_GATHERS_WEIGHTS, "forward", "generate", "save_pretrained"):
        if not (name == "save_pretrained" and "state_dict" in arguments.keywords):
            _note_use_of_model(m, when, receiver, name)
    elif len(m.events) > since and any(isinstance(event, CollectiveCalled) for event in m.events[since:]):
        return
    elif not _is_narrowed(arguments):
        if isinstance(callee, External) and arguments.keywords.get("enabled", TRUE) == TRUE:
            _emit(m, when, f"`{name}`", table.disguised_function(callee.name))
        elif receiver:
            with nullcontext() if name in table.TELLTALE_METHODS else _guessing(m, receiver):
                _note_method(m, when, receiver, name, arguments)


def _is_narrowed(arguments: Arguments) -> bool:
    given = arguments.keywords
    return bool(given) and any(given.get(word, NONE) not in (NONE, FALSE) for word in table.NARROWING_KEYWORDS)


def note_attribute(m: Machine, owner: Value, name: object) -> None:
    if name == "log_dir" and m.frame.scope.module.shown and _kind_of(m, owner) == "lightning trainer":
        with _guessing(m, owner):
            _emit(m, ALWAYS, "Reading `trainer.log_dir`, which broadcasts the path,", Disguise("objects"))


def note_result(callee: Value, arguments: Arguments, result: Value) -> None:
    """Marks a wrapper or a metric that is told to keep to its own rank, whether by its caller or by its subclass."""
    if not arguments.keywords:
        return
    if arguments.keywords.get("broadcast_buffers", TRUE) != TRUE and isinstance(result, Instance):
        result.slots.values[KEEPS_BUFFERS] = TRUE
    own_rules = {"process_group", "dist_sync_fn", "distributed_available_fn"} & arguments.keywords.keys()
    if own_rules or arguments.keywords.get("sync_on_compute", TRUE) != TRUE:
        metric = callee.receiver if isinstance(callee, Bound) else result
        if isinstance(metric, Instance):
            metric.slots.values[_ALONE] = TRUE


def note_batches(m: Machine, batches: Container) -> Container:
    """Marks those of a trainer's own loop, which gives each rank its share."""
    for batch in rank_dependence.parts([batches]):
        batch.slots.values[SPLIT] = TRUE
    return batches


def share_objects(m: Machine, objects: Value) -> None:
    """`broadcast_object_list` and its like fill a list in place."""
    for _, filled in options(objects):
        if isinstance(filled, Container) and filled.kind == "list":
            rank_dependence.note_sent(m, [item for _, item in filled.items])
            filled.items = [(when, item if is_tensor(item) else Unknown()) for when, item in filled.items]
            filled.entries.values.clear()
    rank_dependence.agree(m, [objects])


def _is_metric(value: Value) -> bool:
    return isinstance(value, Instance) and any(
        cls.name in ("Metric", "MetricCollection") and not cls.in_project for cls in value.cls.lineage
    )


def _is_kept_apart(metric: Instance) -> bool:
    return any({_ALONE, "sync_on_compute", "_to_sync"} & part.slots.values.keys() for part in parts_of(metric))


def _note_use_of_metric(m: Machine, when: Condition, metric: Value, name: str) -> None:
    assert isinstance(metric, Instance)
    if name == "compute":
        fresh = NEVER if _is_kept_apart(metric) else ~when_equal(m.read(metric.slots, _COMPUTED), TRUE)
        _emit(m, when & fresh, "A metric's `compute`, which gathers its state,", Disguise("metric"))
    if name in ("compute", "update", "forward", "reset"):
        m.write(metric.slots, _COMPUTED, TRUE if name == "compute" else FALSE)


def _note_method(m: Machine, when: Condition, receiver: Value, name: str, arguments: Arguments) -> None:
    kind = _kind_of(m, receiver)
    if kind == "lightning module" and name in ("log", "log_dict"):
        alone = arguments.keywords.get("rank_zero_only", FALSE) != FALSE or "sync_dist_group" in arguments.keywords
        synced = NEVER if alone else _surely(m, arguments.keywords.get("sync_dist", FALSE))
        _emit(m, when & synced, f"`{name}` with `sync_dist=True`", Disguise("all_reduce"))
        logged = arguments.get(1 if name == "log" else 0, "value")
        if isinstance(logged, Instance) and _is_metric(logged) and not _is_kept_apart(logged):
            # Only a value for the whole epoch is computed, and that is the default outside training.
            by_epoch = _surely(m, arguments.keywords.get("on_epoch", boolean(~m.state(ThreadState).grad)))
            _emit(m, when & by_epoch & ~synced, "Logging a metric, which gathers its state,", Disguise("metric"))
    elif disguise := table.METHODS.get(kind, {}).get(name) or table.TELLTALE_METHODS.get(name):
        owner = f"{kind.rpartition(' ')[2]}." if kind not in ("", "lightning module", "training arguments") else ""
        if not (name in ("fit", "validate", "test", "predict") and _is_on_one_device(m, receiver)):
            _emit(m, when, f"`{owner}{name}`", disguise)


def _surely(m: Machine, value: Value) -> Condition:
    return any_of(when & truth(m, one) for when, one in options(value) if not isinstance(one, Unknown) or one.input)


def _is_on_one_device(m: Machine, trainer: Value) -> bool:
    """A second Trainer, made to test on the first rank alone."""
    connector = m.read(trainer.slots, "_connector") if isinstance(trainer, Instance) else None
    return isinstance(connector, Instance) and m.read(connector.slots, "several") == FALSE


def _guessing(m: Machine, receiver: Value) -> AbstractContextManager[object]:
    """A library's own attribute, such as a Trainer's `strategy`, is no guess."""
    is_named = isinstance(receiver, Unknown) and not _is_a_frameworks_attribute(m, receiver)
    return m.inside("guess") if is_named else nullcontext()


def _is_a_frameworks_attribute(m: Machine, value: Unknown) -> bool:
    return (
        value.name in table.FRAMEWORK_ATTRIBUTES
        and isinstance(value.owner, Instance)
        and bool(_kind_of(m, value.owner))
    )


def _kind_of(m: Machine, receiver: Value) -> str:
    if isinstance(receiver, Unknown):
        used = m.state(JobState).frameworks
        tables = [names for framework, names in RECEIVER_NAMES_BY_FRAMEWORK.items() if framework in used]
        name = receiver.name.lstrip("_")
        return next((names[name] for names in (*tables, RECEIVER_NAMES) if name in names), "")
    for cls in receiver.cls.lineage if isinstance(receiver, Instance) else ():
        if not cls.in_project and cls.name == "Trainer" and cls.slots.values:
            return "lightning trainer" if "fit" in cls.slots.values else "transformers trainer"
        if not cls.in_project and cls.name in table.RECEIVER_CLASSES:
            return table.RECEIVER_CLASSES[cls.name]
    return ""


def _note_use_of_model(m: Machine, when: Condition, model: Value, name: str) -> None:
    """Whether the model is sharded is known only when the job has been read to its end."""
    if m.context.nearest("forward") or not rank_dependence.picks_ranks(m, m.path & when):
        return
    if name in ("forward", "generate"):
        what = "A forward pass" if name == "forward" else "`generate`"
        m.emit(
            MayBeCollective(
                m.now(when), what, "forward", "sharded model", model, bool(m.state(ThreadState).grad & m.path)
            )
        )
    else:
        m.emit(MayBeCollective(m.now(when), f"`{name}`", "state_dict", "fsdp1 model", model))


def _emit(m: Machine, when: Condition, what: str, disguise: Disguise | None) -> None:
    if disguise and disguise.since and Version(m.versions[disguise.since[0]].version) < Version(disguise.since[1]):
        disguise = disguise._replace(need="deepspeed or fsdp")
    if disguise and disguise.need == "always":
        m.emit(CollectiveCalled(m.now(when), what, disguise.operation))
    elif disguise:
        meant = _sign_of_sharding(m) if disguise.need != "fsdp1" and rank_dependence.picks_ranks(m, m.path) else None
        m.emit(MayBeCollective(m.now(when), what, disguise.operation, disguise.need, meant_for_sharding=meant))


def _sign_of_sharding(m: Machine) -> Location | None:
    """Where the project provides for DeepSpeed or FSDP, unless a test around the call may already rule them out."""
    tests = [block.test for block in statements_on_the_way(m) if isinstance(block, ir.If)]
    if any(_mentions_of_sharding(tests)):
        return None
    first = min((node.span for node in _mentions_of_sharding(body_of(m, m.site.path))), default=None)
    return Location(m.site.path, *first) if first else _documented_sharding(m)


def _documented_sharding(m: Machine) -> Location | None:
    """Where the README beside the script tells its users to turn one of them on in Accelerate's config."""
    readme = m.main.path.with_name("README.md")
    if m.library or "accelerate" not in m.state(JobState).frameworks or readme not in m.project.all_files():
        return None
    lines = enumerate(read_text(readme, m.project.settings.max_file_bytes).splitlines(), 1)
    number = next((number for number, line in lines if _TURNS_SHARDING_ON.search(line)), None)
    return Location(m.project.relative(readme), number, end_line=number) if number else None


def _mentions_of_sharding(code: Iterable[ir.Node]) -> Iterator[ir.Node]:
    return (
        node for node in walk(code) if isinstance(node, (ir.Name, ir.Attribute)) and SHARDING_NAME.search(node.name)
    )
