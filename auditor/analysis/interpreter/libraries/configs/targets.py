"""Builds the objects that a config names: Hydra's `_target_`, and jsonargparse's `class_path`."""

from collections.abc import Callable

from auditor.analysis.domain.choices import choose, or_else
from auditor.analysis.domain.sites import Site
from auditor.analysis.domain.values import (
    FALSE,
    MISSING,
    NONE,
    Arguments,
    Class,
    Const,
    Container,
    External,
    Unknown,
    Value,
    options,
    string_of,
)
from auditor.analysis.interpreter.libraries.configs import configured
from auditor.analysis.interpreter.python import calls, completed_names, containers, dynamic_names
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.python.predicates import truth
from auditor.analysis.interpreter.tracking import tensors
from auditor.sources.python import ir

_RESERVED = ("_target_", "_partial_", "_recursive_", "_convert_", "_args_")
_PARTIAL = External("functools.partial")


def instantiate(m: Machine, config: Value, given: Arguments, depth: int = configured.DEEPEST) -> Value:
    """`hydra.utils.instantiate`."""
    if not configured.is_a_tree(config):
        return tensors.opaque_result(m, given)

    def inner(value: Value) -> Value:
        return instantiate(m, value, Arguments(), depth - 1) if depth and _mentions(value, "_target_") else value

    def one(node: Value) -> Value:
        node = node if isinstance(node, Container) else configured.converted(m, node, "omegaconf")
        if not isinstance(node, Container):
            is_outermost = depth == configured.DEEPEST and isinstance(node, Unknown)
            return tensors.opaque_result(m, given) if is_outermost else node
        if node.kind != "dict":
            return _mapped(m, node, inner)
        arguments = _keywords(m, node)
        for name, value in given.keywords.items():
            arguments.keywords[name] = _overridden(m, arguments.keywords.get(name, MISSING), value)
        reserved = {name: arguments.keywords.pop(name, MISSING) for name in _RESERVED}
        arguments.more_keywords |= given.more_keywords
        if reserved["_args_"] is not MISSING and not given.positional:
            containers.spread(m, or_else(reserved["_args_"], Container("list")), arguments)
        arguments.positional += given.positional

        def build(target: Value) -> Value:
            if target is MISSING:
                return _mapped(m, node, inner) if node.exact else tensors.opaque_result(m, given)
            own = _narrowed(m, arguments, (lambda value: value) if reserved["_recursive_"] == FALSE else inner)
            callee = dynamic_names.locate(m, target) if isinstance(target, (Const, Unknown)) else target
            partial = truth(m, reserved["_partial_"])
            later = m.only_if(partial, lambda: calls.call(m, _PARTIAL, own.prepend(callee)))
            return choose([(partial, later), (~partial, m.only_if(~partial, lambda: call_with(m, callee, own)))])

        return m.each(reserved["_target_"], build)

    return m.each(config, one)


def construct(
    m: Machine, declared: Value, settings: Value, defaults: Arguments, depth: int = configured.DEEPEST
) -> Value:
    """What jsonargparse makes of the settings for a class or function. They may name a subclass instead."""

    def one(node: Value) -> Value:
        if not isinstance(node, Container) or node.kind != "dict":
            return call_with(m, declared if node in (MISSING, NONE) else _named(m, node), defaults)

        def build(path: Value) -> Value:
            arguments = Arguments([], dict(defaults.keywords), None, defaults.more_keywords or not node.exact)
            sections = (
                [node] if path is MISSING else [m.read(node.entries, key) for key in ("init_args", "dict_kwargs")]
            )
            for section in sections:
                for name, value in _keywords(m, section).keywords.items():
                    built = with_objects(m, value, depth - 1)
                    arguments.keywords[name] = or_else(built, arguments.keywords.get(name, MISSING))
            callee = declared if path is MISSING else _named(m, path)
            # A model is given the way to make its optimizer, since only it has the parameters.
            if isinstance(callee, External) and ".optim" in callee.name:
                return calls.call(m, _PARTIAL, arguments.prepend(callee))
            return call_with(m, callee, arguments)

        return m.each(m.read(node.entries, "class_path"), build)

    return m.each(settings, one)


def with_objects(m: Machine, value: Value, depth: int = configured.DEEPEST) -> Value:
    def one(node: Value) -> Value:
        if not isinstance(node, Container) or depth <= 0:
            return node
        if "class_path" in node.entries.values:
            return construct(m, Unknown(), node, Arguments(), depth)
        return _mapped(m, node, lambda inner: with_objects(m, inner, depth - 1))

    return m.each(value, one) if _mentions(value, "class_path") else value


def call_with(m: Machine, callee: Value, arguments: Arguments) -> Value:
    """A finding about one of the keywords is placed where the config gives it."""
    site = m.site
    in_python = {name: at for name in arguments.keywords if (at := site.argument(name))}
    # The call that is written there is not this one, so no fix may edit its arguments.
    node = ir.Call(site.node.span, site.node.callee, []) if isinstance(site.node, ir.Call) else site.node
    m.site = configured.site_with(Site(site.path, node), arguments, in_python)
    try:
        return calls.call(m, callee, arguments)
    finally:
        m.site = site


def _named(m: Machine, path: Value) -> Value:
    """A class that is imported may be named without its module."""

    def one(option: Value) -> Value:
        name = string_of(option) or "."
        own = next((cls for _, _, cls in reversed(m.classes) if cls.name == name), None)
        return own or dynamic_names.locate(m, option if "." in name else Const(f"lightning.pytorch.{name}"))

    return path if isinstance(path, Class) else m.each(completed_names.spelled(m, path), one)


def _keywords(m: Machine, config: Value) -> Arguments:
    arguments = Arguments()

    def spread(one: Value) -> Value:
        return one if isinstance(one, Container) and one.kind == "dict" else containers.new(m, "dict")

    containers.spread_keywords(m, m.each(config, spread), arguments)
    return arguments


def _overridden(m: Machine, old: Value, new: Value) -> Value:
    if isinstance(old, Container) and isinstance(new, Container) and old.kind == new.kind == "dict":
        merged = configured.converted(m, old, "omegaconf")
        assert isinstance(merged, configured.Configured)
        configured.merge_into(m, merged, new)
        return merged
    return new


def _narrowed(m: Machine, arguments: Arguments, convert: Callable[[Value], Value]) -> Arguments:
    """The keywords of another option's target are not passed to this one."""
    keywords = {name: m.each(value, lambda one: one) for name, value in arguments.keywords.items()}
    return Arguments(
        [convert(value) for value in arguments.positional],
        {name: convert(value) for name, value in keywords.items() if value is not MISSING},
        arguments.rest,
        arguments.more_keywords,
    )


def _mapped(m: Machine, whole: Container, convert: Callable[[Value], Value]) -> Container:
    made = configured.new(m, "dict" if whole.kind == "dict" else "list", "attributes", "", whole.made_at)
    if isinstance(whole, configured.Configured):
        made.flavour, made.label = whole.flavour, whole.label
    made.exact = whole.exact
    made.items = [(when, convert(item)) for when, item in whole.items]
    made.entries.values = {key: convert(m.read(whole.entries, key)) for key in list(whole.entries.values)}
    return made


def _mentions(value: Value, key: str, depth: int = configured.DEEPEST) -> bool:
    if depth == configured.DEEPEST and not configured.is_a_tree(value):
        return False
    return depth > 0 and any(
        key in one.entries.values or any(_mentions(inner, key, depth - 1) for inner in one.contents())
        for _, one in options(value)
        if isinstance(one, Container)
    )
