"""Notes the checkpointing options among a job's inputs, and where each is defined."""

from auditor.analysis.domain.sites import Site
from auditor.analysis.domain.values import Unknown
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.timeline.events.models import OptionOffered
from auditor.frameworks.conventions import CHECKPOINTING_HELP, DISOWNING_HELP, VAGUE_CHECKPOINTING_OPTION_NAME
from auditor.frameworks.sharding import CHECKPOINTING_OPTION
from auditor.sources.python import ir
from auditor.sources.python.walking import last_name, walk


def note(m: Machine, value: Unknown) -> Unknown:
    is_plain = CHECKPOINTING_OPTION.fullmatch(value.name)
    may_be_one = not m.library and (is_plain or VAGUE_CHECKPOINTING_OPTION_NAME.fullmatch(value.name))
    if may_be_one and value.input and (site := _definition(m, value.name, value.input.label)):
        text = " ".join(str(one.value) for one in walk([site.node]) if isinstance(one, ir.Constant))
        if not DISOWNING_HELP.search(text) and (is_plain or CHECKPOINTING_HELP.search(text)):
            m.emit(OptionOffered(m.now()._replace(site=site), value, value.input.label))
    return value


def _definition(m: Machine, name: str, label: str) -> Site | None:
    """The call that adds it to a parser, a field of a plain dataclass, or a parameter of the script's own function."""
    if isinstance(m.site.node, ir.Call) and last_name(m.site.node.callee) in ("add_argument", "add"):
        return m.site
    if label.startswith("-"):
        # A framework's base class may read its fields.
        fields = (
            Site(module.shown, field)
            for module, node, _ in m.classes
            for field in (node.body if module.shown and not node.bases else ())
            if isinstance(field, ir.AnnotatedAssign) and last_name(field.target) == name
        )
        return next(fields, None)
    own = (one.definition for one in m.functions.values() if one.scope.slots is m.main.slots)
    return next((Site(m.main.shown, one) for function in own for one in function.parameters if one.name == name), None)
