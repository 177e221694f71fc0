"""Records the writes whose target is the same on every rank, what goes into them, and the files that are read."""

from typing import NamedTuple

from msgspec import Struct

from auditor.analysis.domain.conditions import ALWAYS, NEVER, Condition
from auditor.analysis.domain.methods import receiver_of
from auditor.analysis.domain.model_parts import is_model
from auditor.analysis.domain.rank_variation import From, comes_from
from auditor.analysis.domain.values import (
    FALSE,
    MISSING,
    NONE,
    TRUE,
    Arguments,
    External,
    Instance,
    Unknown,
    Value,
    is_a,
    options,
    string_of,
)
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.python.predicates import truth
from auditor.analysis.interpreter.tracking import file_contents, taking_turns
from auditor.analysis.interpreter.tracking.shared_paths import shared_paths
from auditor.analysis.interpreter.tracking.state import JobState, ProcessState
from auditor.analysis.timeline.events.files import FileRead, Filled, SharedPath, Written
from auditor.frameworks import writers as table
from auditor.frameworks.writers import Writer

_WHO = From.RANK | From.FIRST_RANK | From.PROCESS | From.NAME


class _Call(NamedTuple):
    """A call of a library by the project's own code."""

    name: str
    # Empty for a method.
    dotted: str
    receiver: Value
    arguments: Arguments
    result: Value

    @property
    def operands(self) -> tuple[Value, ...]:
        return (self.receiver, *self.arguments.values())

    @property
    def shown(self) -> str:
        is_listed = self.dotted in table.FUNCTIONS or self.dotted in table.OPENERS
        return f"`{'.'.join(self.dotted.removeprefix('builtins.').split('.')[-2:]) if is_listed else self.name}`"


class _OpenFiles(Struct):
    opened: dict[Unknown, list[Written]] = {}


def note_call(m: Machine, when: Condition, callee: Value, name: str, arguments: Arguments) -> None:
    dotted = callee.name if isinstance(callee, External) else ""
    call = _Call(name, dotted, receiver_of(callee) or MISSING, arguments, m.calls[-1].result)
    taking_turns.note_call(m, name)
    file_contents.note_result(m, call.dotted or name, call.result)
    if m.state(_OpenFiles).opened and _writes_to_an_open_file(m, when, call):
        return
    if found := _writer(call):
        _note_write(m, when, call, *found)
    elif name in table.READERS and arguments.positional:
        m.emit(FileRead(m.now(when), arguments.positional[0]))


def _writer(call: _Call) -> tuple[Writer, Value] | None:
    """How it writes, and where to."""
    arguments = call.arguments
    opens = call.dotted in table.OPENERS or (call.name in table.OPENER_NAMES and arguments.positional)
    if opens and (writer := table.opener(string_of(arguments.get(1, "mode")) or "")):
        return writer, arguments.get(0, "file")
    if writer := table.FUNCTIONS.get(call.dotted) if call.dotted else table.METHODS.get(call.name):
        return writer, arguments.get(writer.position, writer.keyword)
    if call.receiver is MISSING or isinstance(call.receiver, Instance):
        return None
    mode = string_of(arguments.get(0, "mode")) if call.name == "open" else None
    writer = table.opener(mode) if mode else table.PATH_METHODS.get(call.name)
    return (writer, call.receiver) if writer else None


def _note_write(m: Machine, when: Condition, call: _Call, writer: Writer, target: Value) -> None:
    is_excused = writer.excuse and call.arguments.get(writer.excuse_at, writer.excuse) not in (MISSING, FALSE, NONE)
    if is_excused or taking_turns.is_in_force(m, forgives_errors=writer.kind in ("remove", "folder")):
        return
    writes, safe_in_newest = _when_it_saves(m, call) if call.name == "save_pretrained" else (ALWAYS, None)
    paths = _shared_runs(m, call) if writer.kind in ("tracker", "events") else shared_paths(m, target)
    has_hooks = bool(m.state(JobState).frameworks & {"lightning", "transformers"})
    files = [
        m.emit(Written(m.now(when & writes & its), call.shown, writer.kind, shared, safe_in_newest, has_hooks))
        for its, shared in paths
    ]
    if writer.opens:
        _note_opened(m, call.result, files)
    else:
        _fill(m, when, files, call, [one for one in call.operands if one is not target], writer.kind == "tensors")


def _when_it_saves(m: Machine, call: _Call) -> tuple[Condition, str | None]:
    """From release 5, a model of Transformers saves from the first rank only."""
    asked = truth(m, call.arguments.keywords.get("is_main_process", TRUE))
    model, release = call.receiver, m.versions["transformers"]
    is_of_transformers = is_a(model, "PreTrainedModel") if isinstance(model, Instance) else is_model(model)
    if not is_of_transformers or int(release.version.partition(".")[0]) < 5:
        return asked, None
    return (asked, "Transformers") if release.origin == "newest" else (NEVER, None)


def _shared_runs(m: Machine, call: _Call) -> list[tuple[Condition, SharedPath]]:
    """A mode or a name that depends on the rank shows that the author has thought of the other ranks."""
    arguments, environment = call.arguments, m.state(ProcessState).environment
    settings = [value for keyword, value in arguments.keywords.items() if keyword != "config"]
    settings += [*arguments.positional, *(m.read(environment, name) for name in ("WANDB_MODE", "WANDB_DISABLED"))]
    is_grouped = m.read(environment, "WANDB_RUN_GROUP") is not MISSING or "settings" in arguments.keywords
    is_disabled = string_of(arguments.get(None, "mode")) == "disabled"
    if is_grouped or is_disabled or any(comes_from(value, _WHO) for value in settings):
        return []
    may_be_disabled = comes_from(arguments.keywords.get("mode", NONE), From.UNSEEN | From.LOST)
    return [(ALWAYS, SharedPath(NONE, "", "lost" if may_be_disabled else "whole"))]


def _note_opened(m: Machine, result: Value, files: list[Written]) -> None:
    for _, one in options(result):
        if files and isinstance(one, Unknown):
            m.state(_OpenFiles).opened[one] = files


def _writes_to_an_open_file(m: Machine, when: Condition, call: _Call) -> bool:
    opened = m.state(_OpenFiles).opened
    given = [(its, one) for value in call.operands for its, one in options(value) if type(one) is Unknown]
    handles = {one: its for its, one in given if one in opened}
    for handle, its in handles.items():
        if call.name in table.FILE_WRAPPERS:
            _note_opened(m, call.result, opened[handle])
        elif call.name not in table.WRITES_NOTHING:
            _fill(m, when & its, opened[handle], call, [one for one in call.operands if one is not handle], False)
    return bool(handles)


def _fill(m: Machine, when: Condition, files: list[Written], call: _Call, values: list[Value], as_is: bool) -> None:
    for file in files:
        if call.dotted in table.COPIERS:
            content = file_contents.of_file(m, call.arguments.get(0, "src"))
        else:
            content = file_contents.of_values(m, values, as_is=as_is or call.dotted in table.PICKLERS)
        m.emit(Filled(m.now(when & file.guard), file, content, file_contents.data_in(values)))
