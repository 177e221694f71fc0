"""OmegaConf."""

from auditor.analysis.domain.choices import or_else
from auditor.analysis.domain.values import (
    MISSING,
    NONE,
    Arguments,
    Class,
    Const,
    Container,
    Unknown,
    Value,
    string_of,
)
from auditor.analysis.interpreter.libraries import config_reading, inputs, native
from auditor.analysis.interpreter.libraries.configs import configured, variants
from auditor.analysis.interpreter.libraries.configs.configured import Configured
from auditor.analysis.interpreter.libraries.configs.variants import Variant
from auditor.analysis.interpreter.python import attributes, classes
from auditor.analysis.interpreter.python.machine import Machine
from auditor.frameworks import config_parsers
from auditor.model.launch import Argument
from auditor.sources.configs import Malformed, Mapping, Node, parse_config
from auditor.sources.configs.composing import overrides, trees


def _names(*methods: str) -> list[str]:
    return [f"omegaconf.{module}OmegaConf.{method}" for method in methods for module in ("", "omegaconf.")]


@native(*_names("load"))
def _load(m: Machine, arguments: Arguments) -> Value:
    return config_reading.read(m, arguments.get(0, "file_"), "yaml", config_parsers.OMEGACONF, "omegaconf")


@native(*_names("create", "structured"), "omegaconf.DictConfig", "omegaconf.dictconfig.DictConfig")
def _create(m: Machine, arguments: Arguments) -> Value:
    return m.each(arguments.get(0, "obj"), lambda given: as_config(m, given))


def as_config(m: Machine, given: Value) -> Value:
    if given in (MISSING, NONE):
        return configured.new(m, "dict", "omegaconf", "", None)
    if isinstance(given, Const) and isinstance(given.value, str) and given.at:
        tree = parse_config(given.value, given.at.path, "yaml")
        usual = None if isinstance(tree, Malformed) else trees.resolve(trees.moved(tree, given.at))
        return variants.as_value(m, usual, [], "omegaconf")
    made = configured.converted(
        m, classes.instantiate(m, given, Arguments()) if isinstance(given, Class) else given, "omegaconf"
    )
    return made if isinstance(made, Configured) or getattr(made, "input", None) else inputs.unread_config()


@native(*_names("merge", "unsafe_merge"))
def _merge(m: Machine, arguments: Arguments) -> Value:
    merged = configured.new(m, "dict", "omegaconf", "", None)
    for given in arguments.values():
        configured.merge_into(m, merged, m.each(given, lambda one: as_config(m, one)))
    configured.link(m, merged)
    return merged if merged.exact or merged.entries.values else inputs.unread_config()


@native(*_names("from_cli", "from_dotlist"))
def _from_words(m: Machine, arguments: Arguments) -> Value:
    """A list that the scan cannot read is taken to come from the command line."""

    def tree_of(words: list[Argument]) -> Node:
        return overrides.apply(Mapping((), m.site.location), overrides.parse_overrides(words))

    given = arguments.get(0)
    if isinstance(given, Container) and given.exact:
        words = [
            Argument(string_of(word) or "", getattr(word, "at", None) or m.site.location) for word in given.contents()
        ]
        return variants.as_value(m, tree_of(words), [], "omegaconf")
    launched = []
    for launch in m.launches:
        written = [override.written for override in overrides.parse_overrides(launch.arguments)]
        launched.append(Variant(tree_of(list(launch.arguments)), variants.clause_for(written, launch), launch=launch))
    return variants.as_value(m, tree_of([]), launched, "omegaconf")


@native(*_names("to_container"))
def _to_container(m: Machine, arguments: Arguments) -> Value:
    return configured.converted(m, arguments.get(0, "cfg"), "plain")


@native(*_names("to_object"))
def _to_object(m: Machine, arguments: Arguments) -> Value:
    """It gives dicts, or the dataclasses of a structured config."""
    return configured.converted(m, arguments.get(0, "cfg"), "attributes")


@native(*_names("select"))
def _select(m: Machine, arguments: Arguments) -> Value:
    key = string_of(arguments.get(1, "key"))
    default = or_else(arguments.keywords.get("default", MISSING), NONE)
    return Unknown() if key is None else configured.select(m, arguments.get(0, "cfg"), key, default)


@native(*_names("update"))
def _update(m: Machine, arguments: Arguments) -> Value:
    if key := string_of(arguments.get(1, "key")):
        holder, _, last = key.rpartition(".")
        attributes.put(m, configured.select(m, arguments.get(0, "cfg"), holder, NONE), last, arguments.get(2, "value"))
    return NONE
