"""Checkpointing options that a script offers and does not act on."""

import re
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from auditor.analysis.domain.conditions import NEVER, Condition, any_of
from auditor.analysis.queries.sharding.namespaces import keeps_its_options
from auditor.analysis.timeline.events.models import Backward, CheckpointingAsked, JobCode, ModelLoaded, OptionOffered
from auditor.analysis.timeline.timeline import Timeline
from auditor.frameworks.sharding import CHECKPOINTING_OPTION
from auditor.model.finding import Location
from auditor.sources.python import ir
from auditor.sources.python.walking import last_name, walk

_DISOWNED = re.compile(r"deprecated|unused|not (yet )?(used|supported|implemented)|ignored|no effect|compatib", re.I)
_PROMISES = re.compile(r"(gradient|activation)s? check-?point", re.I)
_ONLY_SHOWS = ("print", "info", "debug", "log", "print_rank_0")


class IdleOption(Struct, frozen=True):
    offered: OptionOffered
    label: str
    defined_at: Location
    # Empty if it is never applied. Else where it is applied, and when the job trains without that.
    applied: list[CheckpointingAsked]
    when: Condition = NEVER
    load: ModelLoaded | None = None
    # It is read, but only to be shown or to turn the key-value cache off.
    is_read: bool = False


def idle_options(timeline: Timeline) -> Iterator[IdleOption]:
    for offered in timeline.of(OptionOffered) if timeline.trains else ():
        value, code = offered.value, offered.code()
        definition = _definition(offered, code)
        if not definition or not value.input or _is_spread(code):
            continue
        path, node = definition
        words = " ".join(str(one.value) for one in walk([node]) if isinstance(one, ir.Constant))
        if _DISOWNED.search(words) or not (CHECKPOINTING_OPTION.fullmatch(value.name) or _PROMISES.search(words)):
            continue
        at, reads = Location(path, *node.span), _reads(value.name, path, node, code)
        idle = IdleOption(offered, value.input.label, at, [])
        found: IdleOption | None = idle
        if reads and all(_is_accounted_for(file, read, [], code) for file, read in reads):
            found = None if timeline.of(CheckpointingAsked) else replace(idle, is_read=True)
        elif reads or value.tests:
            found = _applied_in_part(timeline, idle, reads, code)
        elif _is_on_regardless(timeline):
            found = None
        if found and (_is_private(path, node, code) or not code.is_read_elsewhere()):
            yield found


def _is_on_regardless(timeline: Timeline) -> bool:
    asked = any_of(one.guard for one in timeline.of(CheckpointingAsked))
    return bool(asked) and all(step.guard.implies(asked) for step in timeline.of(Backward))


def _definition(offered: OptionOffered, code: JobCode) -> tuple[str, ir.Node] | None:
    """The call that adds it to a parser, a field of a plain dataclass, or a parameter of the script's own function."""
    path, site = offered.moment.site
    if isinstance(site, ir.Call) and last_name(site.callee) in ("add_argument", "add"):
        return path, site
    name = offered.value.name
    if offered.value.input and offered.value.input.label.startswith("-"):
        for path, module in code.modules.items():
            # A framework's base class may read its fields.
            for cls in (one for one in module.body if isinstance(one, ir.ClassDef) and not one.bases):
                for field in cls.body:
                    if isinstance(field, ir.AnnotatedAssign) and last_name(field.target) == name:
                        return path, field
    script = next(iter(code.modules))
    top_level = [function for path, function in code.entered if function in code.modules[script].body]
    return next(((script, one) for function in top_level for one in function.parameters if one.name == name), None)


def _is_private(path: str, definition: ir.Node, code: JobCode) -> bool:
    script = next(iter(code.modules))
    return path == script and not isinstance(definition, ir.Parameter) and keeps_its_options(code.modules[script])


def _is_spread(code: JobCode) -> bool:
    """`**vars(args)` hands on every option without naming it."""
    bodies = [next(iter(code.modules.values())).body, *(function.body for _, function in code.entered)]
    for node in walk(bodies):
        match node.value if isinstance(node, ir.Argument) and node.star == "**" else None:
            case ir.Call(callee=callee, arguments=[given]) if last_name(callee) in ("vars", "asdict"):
                if not _is_self(given.value):
                    return True
            case ir.Attribute(name="__dict__", value=owner) if not _is_self(owner):
                return True
    return False


def _reads(name: str, defined_in: str, definition: ir.Node, code: JobCode) -> list[tuple[str, ir.Node]]:
    """A variable or a model's own attribute of that name can get the option's value only through one of these."""
    whole = dict.fromkeys((next(iter(code.modules)), defined_in))
    bodies = [(path, code.modules[path].body) for path in whole if path in code.modules]
    bodies += [(path, function.body) for path, function in code.entered if path not in whole]
    found: list[tuple[str, ir.Node]] = []
    for path, body in bodies:
        nodes = list(walk(body))
        probes = [node for node in nodes if isinstance(node, ir.Call) and last_name(node.callee) == "hasattr"]
        skipped = {id(one) for one in walk([definition, *probes])}
        skipped |= {id(target) for node in nodes if isinstance(node, ir.Assign) for target in node.targets}
        own = definition if path == defined_in else None
        found += [(path, node) for node in nodes if id(node) not in skipped and _may_read(node, name, own)]
    return found


def _may_read(node: ir.Node, name: str, definition: ir.Node | None) -> bool:
    match node:
        case ir.Name():
            return isinstance(definition, ir.Parameter) and node.name in (name, "locals")
        case ir.Attribute():
            return node.name == name and (isinstance(definition, ir.AnnotatedAssign) or not _is_self(node.value))
    return isinstance(node, ir.Constant) and node.value == name


def _is_self(node: ir.Node) -> bool:
    return isinstance(node, ir.Name) and node.name == "self"


def _applied_in_part(
    timeline: Timeline, idle: IdleOption, reads: list[tuple[str, ir.Node]], code: JobCode
) -> IdleOption | None:
    on, asked = idle.offered.value.tests.get(("bool", None), NEVER), timeline.of(CheckpointingAsked)
    applied = [event for event in asked if event.guard.implies(on)]
    if not applied or not all(_is_accounted_for(path, read, applied, code) for path, read in reads):
        return None
    somehow = any_of(event.guard.possibly() for event in asked)
    for backward in timeline.of(Backward):
        if (when := backward.guard & on & ~somehow).is_plausible:
            loads = [load for load in timeline.of(ModelLoaded) if load.guard & when]
            load = min(loads, key=lambda load: bool(load.guard & somehow), default=None)
            return replace(idle, applied=applied, when=when, load=load)
    return None


def _is_accounted_for(path: str, read: ir.Node, applied: list[CheckpointingAsked], code: JobCode) -> bool:
    """Whether this use of the option leads to one of these calls, or is of a kind that can turn nothing on."""
    sites = [context.site for event in applied for context in event.context.enclosing("call")]
    calls = {site.node.span for site in (*sites, *(event.moment.site for event in applied)) if site.path == path}
    for node in walk(code.modules[path].body if path in code.modules else ()):
        if isinstance(node, ir.If) and _holds(node.test, read):
            return any(inner.span in calls for inner in walk([node.body])) or _only_turns_the_cache_off(node)
        if isinstance(node, ir.Argument) and node.keyword == "use_cache" and _holds(node, read):
            return True
        if isinstance(node, ir.Assign) and last_name(node.targets[0]) == "use_cache" and _holds(node, read):
            return True
        if (
            isinstance(node, ir.Call)
            and _holds(node, read)
            and (node.span in calls or last_name(node.callee) in _ONLY_SHOWS)
        ):
            return True
    return False


def _only_turns_the_cache_off(branch: ir.If) -> bool:
    return all(isinstance(one, ir.Assign) and last_name(one.targets[0]) == "use_cache" for one in branch.body) and (
        not branch.orelse
    )


def _holds(outer: ir.Node, inner: ir.Node) -> bool:
    return outer.span[:2] <= inner.span[:2] and inner.span[2:] <= outer.span[2:]
