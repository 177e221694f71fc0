"""Config files that the job reads itself, and the wrappers that turn their keys into attributes."""

from pathlib import Path

from auditor.analysis.domain.choices import or_else
from auditor.analysis.domain.config_variants import InForce
from auditor.analysis.domain.launch_values import value_in
from auditor.analysis.domain.values import NONE, Arguments, Const, Text, Unknown, Value, options, string_of
from auditor.analysis.interpreter.libraries import Native, inputs, native
from auditor.analysis.interpreter.libraries.configs import configured, files, variants
from auditor.analysis.interpreter.libraries.configs.configured import Configured, Flavour
from auditor.analysis.interpreter.libraries.configs.variants import Variant
from auditor.analysis.interpreter.python import completed_names, containers
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.python.predicates import truth
from auditor.analysis.interpreter.tracking import tensors
from auditor.analysis.interpreter.tracking.open_files import encoding_given, encoding_of, opened, path_of
from auditor.frameworks import config_parsers
from auditor.frameworks.config_parsers import Parser
from auditor.model.launch import Launch
from auditor.sources.configs import Mapping, Node, Syntax
from auditor.sources.configs.composing import trees


@native("builtins.open", "io.open")
def _open(m: Machine, arguments: Arguments) -> Value:
    return _dated(m, opened(arguments.get(0, "file"), encoding_given(arguments, 1, 3)))


@native("codecs.open")
def _open_with_codec(m: Machine, arguments: Arguments) -> Value:
    return _dated(m, opened(arguments.get(0, "filename"), encoding_given(arguments, 1, 2)))


def _dated(m: Machine, value: Value) -> Value:
    """A file that is no config may be a corpus, and a finding about it points at the call that read it."""
    if isinstance(value, Unknown) and not value.made_at:
        value.made_at = m.site.location
    return value


def read(m: Machine, source: Value, syntax: Syntax, parser: Parser, flavour: Flavour) -> Value:
    """The config in the file that `source` names by default, and in those that launch commands name instead."""
    loaded: dict[Path, Node | None] = {}

    def tree_of(path: Value, launch: Launch | None, encoding: str | None) -> tuple[str, Node | None]:
        name = text_in(path, launch)
        file = files.locate(m, string_of(name) or "", launch) if name else None
        if name is None or file is None:
            return "", None
        if file not in loaded:
            tree = files.load(m, file, syntax, parser, name.at, encoding=encoding)
            # A list at the top is data.
            loaded[file] = tree if isinstance(tree, Mapping) else None
            if flavour == "omegaconf" and isinstance(tree, Mapping):
                loaded[file] = trees.resolve(tree)
        return m.project.relative(file), loaded[file]

    def one(file: Value) -> Value:
        path = path_of(file) or file
        if path is file and flavour != "omegaconf":
            return inputs.unread_config()  # the text itself
        return m.each(path, lambda one: from_path(one, encoding_of(file)))

    def from_path(path: Value, encoding: str | None) -> Value:
        if isinstance(path, Unknown) and not path.input and getattr(path.owner, "input", None):
            path = path.owner or path  # one of the files that a flag lists
        others = [(tree_of(path, launch, encoding), launch) for launch in m.launches]
        named = [Variant(tree, f"with the config `{shown}`", launch=launch) for (shown, tree), launch in others]
        for variant in named if isinstance(path, Unknown) and path.tests else ():
            # The script may run on its defaults alone, but not under a command that names a file.
            if variant.tree and variant.launch:
                m.state(InForce).choose(variant.launch, truth(m, path), ())
        return variants.as_value(m, tree_of(path, None, encoding)[1], named, flavour)

    return _dated(m, m.each(source, one))


def text_in(value: Value, launch: Launch | None) -> Const | None:
    parts = [value_in(part, launch) for part in completed_names.parts_of(value)]
    parts = [text_in(part, launch) if isinstance(part, Text) else part for part in parts]
    known = [part for part in parts if isinstance(part, Const) and part.value is not None]
    if len(known) < len(parts):
        return None
    return Const("".join(str(part.value) for part in known), next((part.at for part in known[::-1] if part.at), None))


def _reader(parser: Parser, syntax: Syntax, keyword: str) -> Native:
    return lambda m, arguments: read(m, arguments.get(0, keyword), syntax, parser, "plain")


for _name in ("load", "safe_load", "full_load", "unsafe_load"):
    native(f"yaml.{_name}")(_reader(Parser(f"`yaml.{_name}`"), "yaml", "stream"))
native("json.load")(_reader(config_parsers.JSON_LOAD, "json", "fp"))


@native("json.loads")
def _loads(m: Machine, arguments: Arguments) -> Value:
    text = arguments.get(0)
    if not path_of(text):
        return tensors.opaque_result(m, arguments)
    return read(m, text, "json", config_parsers.JSON_LOADS, "plain")


@native(
    "easydict.EasyDict", "addict.Dict", "attrdict.AttrDict", "box.Box", "dotmap.DotMap", "ml_collections.ConfigDict",
    "munch.Munch", "munch.munchify", "munch.Munch.fromDict", "munch.DefaultMunch.fromDict",
)  # fmt: skip
def _with_attributes(m: Machine, arguments: Arguments) -> Value:
    given = arguments.get(0)
    if any(isinstance(one, Configured) or getattr(one, "input", None) for _, one in options(given)):
        return configured.converted(m, given, "attributes")
    return tensors.opaque_result(m, arguments)


@native("fx.config_get")
def _get(m: Machine, arguments: Arguments) -> Value:
    config, default = arguments.get(0), or_else(arguments.get(2, "default_value"), NONE)
    assert isinstance(config, Configured)

    def one(key: Value) -> Value:
        return configured.entry(m, config, key.value, default) if isinstance(key, Const) else Unknown()

    return m.each(completed_names.spelled(m, arguments.get(1, "key")), one)


@native("fx.config_view")
def _view(m: Machine, arguments: Arguments) -> Value:
    """(config, "keys" or "values" or "items")"""
    config = arguments.get(0)
    assert isinstance(config, Configured)
    view = containers.pairs(m, config, string_of(arguments.get(1)) or "")
    view.parent = config
    return view


@native("fx.config_copy", "fx.config_clone", "fx.config_to_dict")
def _copy(m: Machine, arguments: Arguments) -> Value:
    config = arguments.get(0)
    assert isinstance(config, Configured)
    return configured.converted(m, config, config.flavour)


@native("fx.config_merge_with", "fx.config_merge_from_other_cfg")
def _merge_with(m: Machine, arguments: Arguments) -> Value:
    config, *others = arguments.positional
    assert isinstance(config, Configured)
    for other in others:
        configured.merge_into(m, config, other)
    return NONE


@native("fx.in_config")
def _in_config(m: Machine, arguments: Arguments) -> Value:
    """(value, otherwise): the value if a config or a command wrote it, so that a finding can point there."""
    return arguments.get(0) if configured.is_from_a_file(arguments.get(0)) else arguments.get(1)
