"""What stubs pass along with a config: keyword arguments, the place of a call, and optimizers."""

from collections.abc import Iterator
from dataclasses import dataclass

from auditor.analysis.domain.conditions import Condition
from auditor.analysis.domain.settings import Settings
from auditor.analysis.domain.sites import Site
from auditor.analysis.domain.values import NONE, Container, Instance, Value, options
from auditor.analysis.interpreter.libraries.configs.reading import Reader
from auditor.analysis.interpreter.python.containers import ANY_KEY
from auditor.analysis.interpreter.python.machine import Machine


@dataclass(eq=False, repr=False, slots=True)
class CallSite(Value):
    site: Site


def site_of(m: Machine, value: Value) -> Site:
    return value.site if isinstance(value, CallSite) else m.site


def keywords(read: Reader, passed: Value, site: Site) -> Settings:
    """The `**keywords` of a stub's function."""
    if not isinstance(passed, Container):
        return Settings(site.location, open={()})
    names = [key for key in passed.entries.values if isinstance(key, str) and key != ANY_KEY]
    settings = read.arguments({name: read.m.read(passed.entries, name) for name in names}, site)
    if not passed.exact:
        settings.open.add(())
    return settings


def own_keywords(read: Reader, made: Instance) -> Settings:
    """Of an object whose stub keeps `_arguments` and `_site`."""
    m = read.m
    return keywords(read, m.read(made.slots, "_arguments"), site_of(m, m.read(made.slots, "_site")))


def optimizers_in(m: Machine, value: Value, depth: int = 3) -> Iterator[tuple[Condition, Instance]]:
    """In any of the shapes that `configure_optimizers` may return."""
    for when, one in options(value):
        if isinstance(one, Container) and depth:
            inner = m.read(one.entries, "optimizer") if one.kind == "dict" else next(one.contents(), NONE)
            yield from ((when & present, found) for present, found in optimizers_in(m, inner, depth - 1))
        elif isinstance(one, Instance):
            yield when, one
