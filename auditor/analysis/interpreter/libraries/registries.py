"""The calls with which a job picks code by name."""

from auditor.analysis.domain.choices import boolean
from auditor.analysis.domain.conditions import any_of, certain
from auditor.analysis.domain.values import (
    MISSING,
    Arguments,
    Class,
    Const,
    Container,
    External,
    Module,
    Unknown,
    Value,
    options,
    sequence,
    string_of,
)
from auditor.analysis.interpreter.libraries import inputs, native
from auditor.analysis.interpreter.python import attributes, calls, completed_names, dynamic_names, modules, stubs
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.python.predicates import truth


@native("importlib.import_module")
def _import_module(m: Machine, arguments: Arguments) -> Value:
    return dynamic_names.import_module(m, arguments.get(0, "name"), arguments.get(1, "package"))


@native("builtins.__import__", "importlib.__import__")
def _import(m: Machine, arguments: Arguments) -> Value:
    name = arguments.get(0, "name")
    found = dynamic_names.import_module(m, name)
    start = string_of(completed_names.parts_of(name)[0]) or ""
    if arguments.get(3, "fromlist") is MISSING and "." in start:
        return dynamic_names.import_module(m, Const(start.partition(".")[0]))
    return found


@native("pydoc.locate", "pkgutil.resolve_name")
def _locate(m: Machine, arguments: Arguments) -> Value:
    return dynamic_names.locate(m, arguments.get(0))


@native("builtins.eval")
def _eval(m: Machine, arguments: Arguments) -> Value:
    """Only of a name, as in `eval(cfg.model)(...)`."""

    def one(text: Value) -> Value:
        first, *rest = (string_of(text) or "").split(".")
        if not all(part.isidentifier() for part in (first, *rest)):
            return dynamic_names.lost(m, text)
        found = modules.lookup(m, first)
        for part in rest:
            found = attributes.get(m, found, part)
        return found

    return m.each(completed_names.spelled(m, arguments.get(0)), one)


@native("builtins.globals")
def _globals(m: Machine, arguments: Arguments) -> Value:
    """It may set any global, which is how some scripts read their configuration."""
    inputs.loosen(m, m.frame.scope.module)
    return Unknown() if m.library else dynamic_names.as_table(m, m.frame.scope.module)


@native("inspect.getmembers")
def _members(m: Machine, arguments: Arguments) -> Value:
    module = arguments.get(0)
    if not isinstance(module, Module):
        return Unknown()
    return sequence(
        "list", (sequence("tuple", [Const(name), one]) for name, one in dynamic_names.definitions(m, module).items())
    )


@native("builtins.issubclass")
def _issubclass(m: Machine, arguments: Arguments) -> Value:
    wanted = arguments.get(1)
    bases = [stubs.resolve(m, base) for base in (wanted.contents() if isinstance(wanted, Container) else [wanted])]
    return boolean(
        any_of(
            when
            & (
                certain(base in cls.lineage)
                if isinstance(cls, Class) and isinstance(base, Class) and (base in cls.lineage or base.in_project)
                else truth(m, m.symbol((cls, "issubclass", base)))
            )
            for when, cls in options(arguments.get(0))
            for base in bases
        )
    )


@native("fx.subclasses")
def _subclasses(m: Machine, arguments: Arguments) -> Value:
    """(base). Library code cannot know which other files have added theirs."""
    base = arguments.get(0)
    below = [cls for _, _, cls in m.classes if base in cls.ancestors]
    direct = [cls for cls in below if not any(other in cls.ancestors for other in below)]
    return sequence("list", direct, exact=not m.library)


@native(
    *(f"{module}.Registry" for module in ("fvcore.common.registry", "detectron2.utils.registry")),
    *(f"{module}.Registry" for module in ("basicsr.utils.registry", "mmcv.utils", "mmcv.utils.registry")),
    *(f"{module}.Registry" for module in ("mmengine", "mmengine.registry")),
)
def _registry(m: Machine, arguments: Arguments) -> Value:
    """These packages do much else that no stub describes, so they have no stub of their own."""
    return calls.call(m, External("types._Registry"), arguments)


@native("mmcv.utils.build_from_cfg", "mmengine.build_from_cfg", "mmengine.registry.build_from_cfg")
def _build_from_cfg(m: Machine, arguments: Arguments) -> Value:
    build = attributes.get(m, arguments.get(1, "registry"), "build")
    return calls.call(m, build, Arguments([arguments.get(0, "cfg"), *arguments.positional[2:]]))
