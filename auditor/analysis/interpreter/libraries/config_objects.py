"""The project's own dicts and classes that turn out to be configs."""

from auditor.analysis.domain.values import Arguments, Class, Container, External, Value
from auditor.analysis.interpreter.libraries.configs import configured
from auditor.analysis.interpreter.python import calls, classes
from auditor.analysis.interpreter.python.machine import Machine
from auditor.frameworks.config_keys import DEEPSPEED_MARKS
from auditor.sources.python import ir

_DICT_BASES = ("dict", "Dict", "OrderedDict", "EasyDict", "Munch")


def note_literal(m: Machine, made: Container, node: ir.Expr) -> Value:
    """A dict that has DeepSpeed's keys, or may repeat one, is checked like a config file."""
    if type(node) is ir.Dictionary and made.made_at:
        keys = made.entries.values.keys()
        if len(keys) < len(node.keys) or not keys.isdisjoint(DEEPSPEED_MARKS):
            calls.call(m, External("fx.made_dict"), Arguments([made]))
    return made


def wrapped(m: Machine, cls: Class, arguments: Arguments) -> Value | None:
    """A project's own `AttrDict`: a dict with nothing but special methods, made from a config."""
    given = arguments.get(0)
    if not isinstance(given, configured.Configured) or not classes.has_outside_base(cls, _DICT_BASES):
        return None
    is_bare = all(str(name).startswith("_") for one in cls.lineage for name in one.slots.values)
    return configured.converted(m, given, "attributes") if is_bare else None
