"""Records the writes whose target is the same on every rank."""

import re
from collections.abc import Iterator
from functools import cache

from auditor.analysis.domain.conditions import Condition, any_of
from auditor.analysis.domain.rank_conditions import OTHER_RANK, ranks_in
from auditor.analysis.domain.rank_variation import From, comes_from, origin_of
from auditor.analysis.domain.values import (
    FALSE,
    MISSING,
    NONE,
    TRUE,
    Arguments,
    Bound,
    Const,
    External,
    Instance,
    Method,
    Text,
    Unknown,
    Value,
    options,
    string_of,
    words_in,
)
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.python.predicates import truth
from auditor.analysis.interpreter.python.surroundings import statements_around, statements_on_the_way
from auditor.analysis.interpreter.tracking import rank_dependence
from auditor.analysis.interpreter.tracking.state import JobState, ProcessState
from auditor.analysis.timeline.events.ranks import Written
from auditor.frameworks import writers as table
from auditor.frameworks.writers import Writer
from auditor.sources.python import ir
from auditor.sources.python.walking import last_name, walk

_TAKES_TURNS = re.compile(r"(?<![bc])lock|_first|first_|suppress|split_between", re.IGNORECASE)
# In the first pass of a loop, a step counter is still a constant.
_FIRST_COUNT = re.compile(r"(?<![^\W_])0*[012](?![^\W_])")
_PERSONAL = ~(From.CLOCK | From.LOST)
_RACE_ERRORS = ("FileExistsError", "FileNotFoundError")
_DEVICES = ("/dev/null", "/dev/stdout", "/dev/stderr")
_STREAMS = tuple(map(External, ("os.devnull", "sys.stdout", "sys.stderr")))
_NODE_LOCAL = re.compile(r"(^|\s)/(tmp|dev/shm|local|scratch/local)\b|TMPDIR|LOCAL_SCRATCH")
_NAMES_A_PLACE_OR_STEP = re.compile(
    r"dir|path|folder|root|out|save|ckpt|checkpoint|name|file|log|epoch|step|iter|prefix|suffix|tag|exp|run"
    r"|^(it|itr|e|ep)$|count|version|seed|fold|split|stage|model|arch|backbone|project",
    re.IGNORECASE,
)


class _Managers:
    """The calls that make a lock or its like, under whatever name that was imported."""

    def __init__(self) -> None:
        self.taking_turns: set[int] = set()


@cache
def _is_for_taking_turns(name: str) -> bool:
    return bool(_TAKES_TURNS.search(name))


def note_manager(m: Machine, node: ir.Call, name: str) -> None:
    if _is_for_taking_turns(name):
        m.state(_Managers).taking_turns.add(id(node))


def note_call(m: Machine, when: Condition, callee: Value, name: str, arguments: Arguments) -> None:
    found = _writer(callee, name, arguments) if _may_write(callee, name) else None
    if found is None:
        return
    writer, target, what = found
    if _is_excused(writer, name, arguments) or _takes_turns(m, forgives_errors=writer.kind in ("remove", "folder")):
        return
    hooked = bool(m.state(JobState).frameworks & {"lightning", "transformers"})
    if writer.kind == "tracker":
        if _starts_a_run_everywhere(m, arguments):
            m.emit(Written(m.now(when), what, "tracker", "", framework_has_hooks=hooked))
        return
    safe_in_newest = None
    if name == "save_pretrained":
        when &= truth(m, arguments.keywords.get("is_main_process", TRUE))
        if _is_a_transformers_model(callee) and int(m.versions["transformers"].version.partition(".")[0]) >= 5:
            if m.versions["transformers"].origin != "newest":
                return
            safe_in_newest = "Transformers"
    for chosen, path in options(target):
        if _is_shared(m, path) and not comes_from(target, _PERSONAL):
            m.emit(Written(m.now(when & chosen), what, writer.kind, _file_name(m, path), safe_in_newest, hooked))
        for blank, rest in _left_blank_by_other_ranks(m, path):
            if m.path & when & chosen & blank and _is_shared(m, rest):
                moment = m.now(when & chosen & blank)
                m.emit(Written(moment, what, writer.kind, _file_name(m, rest), safe_in_newest, hooked, but_first=True))


def _left_blank_by_other_ranks(m: Machine, path: Value) -> Iterator[tuple[Condition, Value]]:
    """What remains of a path whose folder only the first rank fills in."""
    parts = path.parts if isinstance(path, Text) else ()
    for index, part in enumerate(parts):
        blank = any_of(when for when, option in options(part) if string_of(option) == "")
        filled = [when for when, option in options(part) if string_of(option) != ""]
        if blank and filled and all(ranks_in(when & m.state(ProcessState).in_group) == "first" for when in filled):
            yield blank & OTHER_RANK, Text((*parts[:index], *parts[index + 1 :]))


def _may_write(callee: Value, name: str) -> bool:
    if isinstance(callee, External) and (callee.name in table.OPENERS or callee.name in table.FUNCTIONS):
        return True
    return name == "open" or name in table.OPENER_NAMES or name in table.METHODS or name in table.PATH_METHODS


def _writer(callee: Value, name: str, arguments: Arguments) -> tuple[Writer, Value, str] | None:
    """How it writes, where to, and what to call it."""
    # A file system's `open`, as in fsspec, iopath and smart_open, is called like the built-in one.
    is_listed = isinstance(callee, External) and callee.name in table.OPENERS
    mode = string_of(arguments.get(1, "mode")) or ""
    if name in table.OPENER_NAMES and not is_listed and arguments.positional and table.WRITING_MODE.fullmatch(mode):
        return Writer("append" if "a" in mode else "file"), arguments.get(0), f"`{name}`"
    if isinstance(callee, External):
        what = f"`{'.'.join(callee.name.removeprefix('builtins.').split('.')[-2:])}`"
        if callee.name in table.OPENERS:
            kind = table.opened_for(string_of(arguments.get(1, "mode")) or "")
            return (Writer(kind), arguments.get(0, "file"), what) if kind else None
        writer = table.FUNCTIONS.get(callee.name)
        return (writer, arguments.get(writer.position, writer.keyword), what) if writer else None
    if writer := table.METHODS.get(name):
        return writer, arguments.get(writer.position, writer.keyword), f"`{name}`"
    receiver = callee.receiver if isinstance(callee, Method) else callee.owner if isinstance(callee, Unknown) else None
    kind = table.opened_for(string_of(arguments.get(0, "mode")) or "") if name == "open" else None
    writer = Writer(kind) if kind and len(string_of(arguments.get(0, "mode")) or "") < 4 else None
    writer = writer or table.PATH_METHODS.get(name)
    return (writer, receiver, f"`{name}`") if writer and receiver and not isinstance(receiver, Instance) else None


def _is_excused(writer: Writer, name: str, arguments: Arguments) -> bool:
    if not writer.excuse:
        return False
    # `makedirs(path, mode, exist_ok)` and `rmtree(path, ignore_errors)`.
    positional = arguments.get({"makedirs": 2, "rmtree": 1}.get(name))
    return arguments.get(None, writer.excuse) not in (MISSING, FALSE, NONE) or positional not in (MISSING, FALSE)


def _starts_a_run_everywhere(m: Machine, arguments: Arguments) -> bool:
    """A mode or a name that depends on the rank shows that the author has thought of the other ranks."""
    settings = [value for keyword, value in arguments.keywords.items() if keyword != "config"]
    settings += [
        *arguments.positional,
        *(m.read(m.state(ProcessState).environment, name) for name in ("WANDB_MODE", "WANDB_DISABLED")),
    ]
    grouped = (
        m.read(m.state(ProcessState).environment, "WANDB_RUN_GROUP") is not MISSING or "settings" in arguments.keywords
    )
    disabled = string_of(arguments.get(None, "mode")) == "disabled"
    return not (grouped or disabled or any(comes_from(value, _PERSONAL) for value in settings))


def _is_a_transformers_model(callee: Value) -> bool:
    model = callee.receiver if isinstance(callee, Bound) else callee.owner if isinstance(callee, Unknown) else None
    if isinstance(model, Instance):
        return any(cls.name == "PreTrainedModel" for cls in model.cls.lineage)
    return isinstance(model, Unknown) and (model.role == "model" or "model" in model.name)


def _is_shared(m: Machine, path: Value) -> bool:
    origin = origin_of(path)
    if origin.kinds & ~From.LOST or origin.data or _NODE_LOCAL.search(words_in(path)):
        return False
    return path != NONE and not _is_a_device(path) and _is_accounted_for(m, path, 8)


def _is_a_device(path: Value) -> bool:
    return path in _STREAMS or string_of(path) in _DEVICES


def _is_accounted_for(m: Machine, value: Value, depth: int) -> bool:
    """Whether it is made of constants, settings and counters. An item of some list may be this rank's share of it."""
    parts: tuple[Value, ...]
    match value:
        case Const() | External():
            return True
        case Unknown() if value.input:
            return True
        case Unknown() if made := value.made:
            parts = made.operands
        case Unknown() if value.owner is not None:
            return bool(_NAMES_A_PLACE_OR_STEP.search(value.name)) and not _is_from_an_item(value)
        case Unknown() if not value.sources:
            return bool(_NAMES_A_PLACE_OR_STEP.search(value.name))
        case Method():
            return bool(_NAMES_A_PLACE_OR_STEP.search(value.name))
        case Unknown():
            parts = value.sources
        case Text():
            parts = value.parts
        case _:
            parts = tuple(option for _, option in options(value) if option is not value)
            if not parts:
                return False
    return depth > 0 and all(_is_accounted_for(m, part, depth - 1) for part in parts)


def _is_from_an_item(value: Unknown) -> bool:
    """Attributes and constant keys are kept by their owner. Other items are not."""
    owner = value.owner
    if not isinstance(owner, Unknown):
        return False
    return value not in rank_dependence.parts(owner.slots.values.values(), 0) or _is_from_an_item(owner)


def _file_name(m: Machine, path: Value) -> str:
    parts = path.parts if isinstance(path, Text) else (path,)
    text = "".join(string_of(part) or "\0" for part in parts).rpartition("/")[2]
    if m.loops:
        text = _FIRST_COUNT.sub("\0", text)
    return re.sub("\0+", "*", text) if text.strip("\0.") else ""


def _takes_turns(m: Machine, *, forgives_errors: bool) -> bool:
    """Whether it happens under a lock or a `main_process_first`, or in a `try` that absorbs the race."""
    if forgives_errors and any(isinstance(block, ir.Try) and block.handlers for block in statements_around(m, m.site)):
        return True
    handlers = [
        handler for block in statements_on_the_way(m) if isinstance(block, ir.Try) for handler in block.handlers
    ]
    if forgives_errors and any(last_name(part) in _RACE_ERRORS for part in walk(each.exception for each in handlers)):
        return True
    return any(
        id(block.manager) in m.state(_Managers).taking_turns or _is_for_taking_turns(last_name(block.manager))
        for block in statements_on_the_way(m)
        if isinstance(block, ir.With)
    )
