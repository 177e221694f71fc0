"""Watches the calls that the project's own code makes, for what they mean to the other ranks."""

from auditor.analysis.domain.conditions import work_done
from auditor.analysis.domain.methods import is_the_projects
from auditor.analysis.domain.sites import Site
from auditor.analysis.domain.values import Arguments, Bound, External, Value, options
from auditor.analysis.interpreter.python import calls, modules
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.tracking import hidden_collectives, rank_results, writes
from auditor.analysis.timeline.events.language import CallMade
from auditor.analysis.timeline.events.models import CheckpointingAsked
from auditor.frameworks.conventions import TURNS_CHECKPOINTING_ON
from auditor.sources.python import ir
from auditor.sources.python.walking import last_name


def call(m: Machine, node: ir.Call, callee: Value, arguments: Arguments) -> Value:
    began, events_before, path = work_done(), len(m.events), m.path
    result = calls.call(m, callee, arguments)
    m.calls.append(CallMade(Site(m.frame.scope.module.shown, node), m.context, path, callee, arguments, result))
    name = callee.name.rpartition(".")[2] if isinstance(callee, External) else last_name(node.callee)
    hidden_collectives.note_result(callee, arguments, result)
    for when, one in options(callee):
        if not is_the_projects(one) and m.path & when:
            hidden_collectives.note_call(m, when, one, name, arguments, since=events_before)
            writes.note_call(m, when, one, name, arguments)
        elif TURNS_CHECKPOINTING_ON.fullmatch(name):
            m.emit(CheckpointingAsked(m.now(when), one.receiver if isinstance(one, Bound) else arguments.get(0)))
    if arguments.more_keywords:
        arguments = _with_spread_mappings(m, node, arguments)
    rank_results.note_call(m, callee, name, arguments, result, began, m.events[events_before:])
    return result


def _with_spread_mappings(m: Machine, node: ir.Call, arguments: Arguments) -> Arguments:
    """`model(**batch)` passes the batch, although the scan does not know its keys."""
    names = [each.value.name for each in node.arguments if each.star == "**" and isinstance(each.value, ir.Name)]
    mappings = [modules.lookup(m, name) for name in names]
    return Arguments([*arguments.positional, *mappings], arguments.keywords) if names else arguments
