"""Watches the calls that the project's own code makes, for what they mean to the other ranks."""

import re
from functools import cache
from typing import Literal

from auditor.analysis.domain.conditions import work_done
from auditor.analysis.domain.model_parts import is_model
from auditor.analysis.domain.sites import Site
from auditor.analysis.domain.values import (
    Arguments,
    Bound,
    Choice,
    Container,
    External,
    Function,
    Method,
    Unknown,
    Value,
    is_tensor,
    options,
)
from auditor.analysis.interpreter.python import calls, modules
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.tracking import hidden_collectives, rank_dependence, writes
from auditor.analysis.interpreter.tracking.state import ThreadState
from auditor.analysis.timeline.events.language import CallMade
from auditor.analysis.timeline.events.models import CheckpointingAsked
from auditor.analysis.timeline.events.ranks import CollectiveCalled, Origin
from auditor.frameworks import tensors as table
from auditor.frameworks.libraries import is_understood
from auditor.frameworks.sharding import ABOUT_CHECKPOINTING
from auditor.sources.python import ir
from auditor.sources.python.walking import last_name

_Result = Literal["agreed", "shared", "checkpoint", "clock", "personal", "output", "computed", "other"]

_CLOCKS = re.compile(r"time\.(time|monotonic|perf_counter)(_ns)?|datetime\..*(now|today)|timeit\..*")
_PERSONAL = re.compile(r"os\.getpid|(uuid|tempfile|secrets|random|numpy\.random|socket|io)\..*|builtins\.open")
# Every rank reads the same settings, whichever library reads them.
_READS_SETTINGS = re.compile(
    r"(hyperpyyaml|yaml|ruamel|toml|tomli|tomllib|yacs|ml_collections|tyro|simple_parsing|draccus|pyrallis)\..*"
    r"|.*\.Config\.fromfile"
)
_TURNS_CHECKPOINTING_ON = re.compile(rf"(set|enable)_(?:{ABOUT_CHECKPOINTING.pattern})(ing)?")
_TIME_STAMPS = ("strftime", "isoformat", "ctime", "asctime")
_CALCULATORS = ("builtins", "math", "numpy", "torch", "sklearn", "statistics", "datetime")
_AGREES = re.compile(r"reduce|gather|sync|broadcast|^compute$|dist_|_across_|all_?(sum|mean|max|min)", re.IGNORECASE)
_COMPUTES = re.compile(r"loss|criteri|model|net$|forward|accuracy", re.IGNORECASE)
_HANDLES_A_MODEL = "prepare|load|get|build|create|make|init|setup|wrap|unwrap|save|compile|convert|parallelize|shard"
_RUNS_A_MODEL = re.compile(rf"^(?!_*({_HANDLES_A_MODEL})_).*(model|net|network|forward)$", re.IGNORECASE)
_READERS = table.NOT_TENSORS | table.WITHOUT_GRAPH | table.ARITHMETIC_METHODS | table.TELLTALE_METHODS
_READERS |= {"max", "min", "to", "cuda", "get", "total_seconds"}
# These take only the shape and the device from their operands.
_BLANKS = re.compile(r"(new_)?(zeros|ones|empty|rand|randn|randint)(_like)?")


def call(m: Machine, node: ir.Call, callee: Value, arguments: Arguments) -> Value:
    began, events_before, path = work_done(), len(m.events), m.path
    result = calls.call(m, callee, arguments)
    m.calls.append(CallMade(Site(m.frame.scope.module.shown, node), m.context, path, callee, arguments, result))
    name = callee.name.rpartition(".")[2] if isinstance(callee, External) else last_name(node.callee)
    writes.note_manager(m, node, name)
    hidden_collectives.note_result(callee, arguments, result)
    for when, one in options(callee):
        if not _is_the_projects(one) and m.path & when:
            hidden_collectives.note_call(m, when, one, name, arguments, since=events_before)
            writes.note_call(m, when, one, name, arguments)
        elif _TURNS_CHECKPOINTING_ON.fullmatch(name):
            m.emit(CheckpointingAsked(m.now(when), one.receiver if isinstance(one, Bound) else arguments.get(0)))
    if not isinstance(result, (Unknown, Choice, Container)):
        return result
    shared = len(m.events) > events_before and any(
        isinstance(event, CollectiveCalled) and event.operation != "barrier" for event in m.events[events_before:]
    )
    if arguments.more_keywords:
        arguments = _with_spread_mappings(m, node, arguments)
    # The items of a library's list, such as the counter of `enumerate`, have their own histories.
    for made in rank_dependence.parts([result], 3 if shared or name == "range" else 0):
        if made.slots.age < began:
            continue
        if shared and not is_model(callee):
            rank_dependence.agree(m, [made])
        elif isinstance(callee, Unknown) and callee.owner is None and isinstance(node.callee, ir.Attribute):
            rank_dependence.note(m, made, (), adds=Origin(personal=True))  # a method of the rank, or of something lost
        elif isinstance(callee, (External, Unknown, Method)):
            _note_result(m, made, callee, name, arguments)
        elif any(is_model(one) for _, one in options(callee)):
            _note_training_output(m, made, arguments)
    return result


def _with_spread_mappings(m: Machine, node: ir.Call, arguments: Arguments) -> Arguments:
    """`model(**batch)` passes the batch, although the scan does not know its keys."""
    names = [each.value.name for each in node.arguments if each.star == "**" and isinstance(each.value, ir.Name)]
    mappings = [modules.lookup(m, name) for name in names]
    return Arguments([*arguments.positional, *mappings], arguments.keywords) if names else arguments


def _is_the_projects(callee: Value) -> bool:
    function = callee.function if isinstance(callee, Bound) else callee
    return isinstance(function, Function) and bool(function.scope.module.shown)


def _note_result(
    m: Machine, made: Unknown, callee: External | Unknown | Method, name: str, arguments: Arguments
) -> None:
    if is_model(callee):
        _note_training_output(m, made, arguments)
        return
    receiver = callee.owner if isinstance(callee, Unknown) else callee.receiver if isinstance(callee, Method) else None
    operands = (*([receiver] if receiver else []), *arguments.values())
    dotted = callee.name if isinstance(callee, External) else ""
    is_arithmetic = dotted.rpartition(".")[0] in table.FUNCTION_MODULES or bool(receiver and is_tensor(receiver))
    match _kind_of_result(name, dotted, is_arithmetic):
        case "agreed":
            rank_dependence.agree(m, [made, *arguments.values()])
        case "shared":
            rank_dependence.note(m, made, ())
        case "checkpoint":
            rank_dependence.note(m, made, (arguments.get(0, "f"),), "nothing")  # the same on whichever device it is put
        case "clock":
            rank_dependence.note(m, made, (), adds=Origin(clock=True))
        case "personal":
            rank_dependence.note(m, made, (), adds=Origin(personal=True))
        case "output":
            _note_training_output(m, made, arguments)
        case "computed":
            data = tuple(operand for operand in operands if operand is not arguments.keywords.get("device"))
            rank_dependence.note(m, made, data, rank_dependence.keeps_of(name))
        case "other":
            rank_dependence.note(m, made, operands, "nothing")


@cache
def _kind_of_result(name: str, dotted: str, is_arithmetic: bool) -> _Result:
    if _AGREES.search(name) and not is_arithmetic:
        return "agreed"
    # Ranks start within the same second, as a rule.
    if name in _TIME_STAMPS or _READS_SETTINGS.fullmatch(dotted):
        return "shared"
    if dotted == "torch.load":
        return "checkpoint"
    if _CLOCKS.fullmatch(dotted):
        return "clock"
    if _PERSONAL.fullmatch(dotted) or (dotted and not is_understood(dotted.partition(".")[0])):
        return "personal"
    if _BLANKS.fullmatch(name):
        return "shared"
    if _RUNS_A_MODEL.search(name) and not (dotted or is_arithmetic):
        return "output"
    if is_arithmetic or dotted.partition(".")[0] in _CALCULATORS or name in _READERS or _COMPUTES.search(name):
        return "computed"
    return "other"


def _note_training_output(m: Machine, made: Unknown, arguments: Arguments) -> None:
    """What a model gives in training comes from the rank's own data, even if the scan did not see that being read."""
    trains = (m.loops or m.library) and not m.context.nearest("forward") and m.state(ThreadState).grad & m.path
    rank_dependence.note(
        m, made, arguments.values(), adds=Origin(frozenset([made])) if trains else rank_dependence.SHARED
    )
