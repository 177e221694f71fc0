"""The ways to read a variable or an attribute without spelling out its name."""

from collections.abc import Iterator

from auditor.analysis.domain.values import Bound, Instance, options
from auditor.analysis.queries.fixes.callees import callees_of
from auditor.analysis.timeline.timeline import Timeline
from auditor.sources.python import ir
from auditor.sources.python.walking import last_name

Holder = ir.Name | ir.Attribute | ir.Parameter | ir.NamedExpr


def has_unseen_readers(timeline: Timeline, holder: Holder, *, is_local: bool) -> bool:
    syntax = timeline.syntax
    path = syntax.path_of(holder)
    if any(_calls_of_builtins(timeline, holder, "eval", "exec")):
        return True
    if is_local:
        return False
    if (importers := syntax.importers(path)) is None:
        return True
    if not isinstance(holder, ir.Attribute):
        mentions = (node for other in importers for node in syntax.named_in(other, holder.name))
        return any(not isinstance(one, ir.Name) or not syntax.scope_of(one, one.name) for one in mentions)
    for node in syntax.named(holder.name, path):
        if isinstance(node, ir.Constant) and syntax.is_looked_up(node):
            return True
        if isinstance(node, ir.FunctionDef) and "setter" in map(last_name, node.decorators):
            return True
    return any(isinstance(one, Instance | Bound) for one in callees_of(timeline).handed_over)


def reads_by_reflection(timeline: Timeline, holder: Holder) -> Iterator[ir.Node]:
    """The expressions, such as `locals()`, whose value may hold the holder's."""
    syntax = timeline.syntax
    if not isinstance(holder, ir.Attribute):
        calls = _calls_of_builtins(timeline, holder, "locals", "globals", "vars")
        yield from (call for call in calls if not call.arguments)
        return
    owners = {last_name(one.value) for one in syntax.mentions_of(holder, holder.name) if isinstance(one, ir.Attribute)}
    for node in syntax.named_in(syntax.path_of(holder), "__dict__"):
        if isinstance(node, ir.Attribute) and not owners.isdisjoint(("self", last_name(node.value))):
            yield node
    for call in _calls_of_builtins(timeline, holder, "vars", "getattr"):
        runs = timeline.calls_at(call)
        objects = (one for run in runs for _, one in options(run.arguments.get(0)))
        has_it = any(holder.name in one.slots.values for one in objects if isinstance(one, Instance))
        is_spelt_out = any(isinstance(argument.value, ir.Constant) for argument in call.arguments[1:2])
        if call.arguments and not is_spelt_out and (has_it or last_name(call.arguments[0].value) in owners):
            yield call


def _calls_of_builtins(timeline: Timeline, holder: Holder, *names: str) -> Iterator[ir.Call]:
    """Those in the holder's file that can see it."""
    syntax = timeline.syntax
    function = None if isinstance(holder, ir.Attribute) else syntax.function_of(holder)
    for node in (node for name in names for node in syntax.named_in(syntax.path_of(holder), name)):
        is_in_sight = function is None or function is syntax.function_of(node)
        if is_in_sight and isinstance(node, ir.Name) and (call := syntax.call_of(node)):
            yield call
