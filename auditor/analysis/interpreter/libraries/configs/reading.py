"""Turns the interpreter's values into settings, as they stand under one launch command."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from auditor.analysis.domain.conditions import ALWAYS, LAUNCHED, Condition
from auditor.analysis.domain.config_variants import InForce
from auditor.analysis.domain.launch_values import value_in
from auditor.analysis.domain.settings import Content, Keys, Opaque, Setting, Settings, first_character, from_tree
from auditor.analysis.domain.sites import Site
from auditor.analysis.domain.values import MISSING, NONE, Const, Container, Text, Unknown, Value, options, string_of
from auditor.analysis.interpreter.libraries import cuda
from auditor.analysis.interpreter.libraries.configs import files
from auditor.analysis.interpreter.libraries.configs.configured import is_from_a_file
from auditor.analysis.interpreter.libraries.configs.cut_offs import at_most
from auditor.analysis.interpreter.libraries.configs.places import index_of
from auditor.analysis.interpreter.python.containers import ANY_KEY
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.python.predicates import compare
from auditor.frameworks import conventions
from auditor.frameworks.config_keys import DEEPSPEED_MARKS
from auditor.frameworks.config_parsers import Parser
from auditor.model.finding import Location
from auditor.model.launch import Launch
from auditor.sources import configs
from auditor.sources.configs.here_documents import json_here_documents
from auditor.sources.files.kinds import kind_of
from auditor.sources.files.reading import read_text

DEEPEST_BLOCK = 4
MOST_PATHS = 8

_FLAG_FILES = (".yaml", ".yml", ".json", ".args")


class Resolved(Struct, frozen=True):
    value: Value
    when: Condition = ALWAYS
    origin: Literal["written", "flag", "default"] = "written"
    sure: bool = True
    # The input that it is the value of.
    input: Unknown | None = None


class Source(Struct, frozen=True):
    """One thing that a `config` argument may be. `settings` is None where the scan cannot read it."""

    when: Condition
    settings: Settings | None
    named_at: Location | None = None


class Reader:
    def __init__(self, m: Machine, launch: Launch | None) -> None:
        self.m, self.launch = m, launch
        # The inputs that were read have the values that this launch gives them.
        self.pinned = self.variants = m.state(InForce).under(launch)

    def resolve(self, value: Value) -> Iterator[Resolved]:
        # A launcher sets its variables, so their fallbacks are not in force.
        launched = LAUNCHED if self.launch and self.launch.launcher != "plain" else ALWAYS
        for when, option in options(value):
            if option is MISSING or not when & self.m.path & self.variants & launched:
                continue
            when = when.given(self.variants)
            found = value_in(option, self.launch) if isinstance(option, Unknown) and option.input else None
            if found is None or not isinstance(option, Unknown):
                yield Resolved(option, when)
            elif not isinstance(found, Const) or self._is_in_a_config(found):
                yield Resolved(found, when, input=option)
            elif is_from_a_file(found):
                yield Resolved(found, when, "flag", input=option)
            else:
                is_flag = option.input is not None and not option.input.label.startswith("$")
                yield Resolved(found, when, "default", is_flag and self._shows_every_flag(), option)

    def condition(self, found: Resolved) -> Condition:
        """When its input, if it has one, is what it was taken to be."""
        if found.input is None or not isinstance(found.value, Const):
            return found.when
        if found.origin == "default" and found.input.input and isinstance(found.input.input.default, Const):
            return found.when & cuda.left_at_default(self.m, found.input)
        return found.when & compare(self.m, found.input, "==", found.value)

    def sources(self, config: Value, syntax: configs.Syntax, parser: Parser) -> Iterator[Source]:
        """What a dict or a path comes to. It gives nothing where it is None."""
        for found in self.resolve(config):
            value = found.value
            if isinstance(value, Container) and value.kind == "dict":
                yield Source(found.when, self.from_dict(value))
            elif isinstance(value, Const | Text) and value not in (NONE, Const(""), Const(False)):
                for when, name, at in self._texts(value):
                    when &= self.condition(found)
                    yield Source(when, self.file(name, syntax, parser, at, when), at)
            elif not isinstance(value, Const):
                yield Source(found.when, None)

    def file(
        self, name: str | None, syntax: configs.Syntax, parser: Parser, at: Location | None, when: Condition = ALWAYS
    ) -> Settings | None:
        path = files.locate(self.m, name, self.launch) if name else None
        tree = files.load(self.m, path, syntax, parser, at, when) if path else None
        if name and not path:
            tree = self._written_by_the_launch(name)
        if not isinstance(tree, configs.Mapping):
            return None
        # A script that changes the file before it is read does so through a dict.
        return replace(from_tree(tree), rewritten=frozenset(index_of(self.m).rewritten))

    def _written_by_the_launch(self, name: str) -> configs.Mapping | None:
        """A file that is not in the project is taken to be the one that the shell script writes, if it writes one."""
        if self.launch is None or not name.endswith(".json"):
            return None
        script = self.launch.location.path
        written = json_here_documents(read_text(self.m.project.root / script), script)
        trees = [tree for tree in written if not tree.effective().keys().isdisjoint(DEEPSPEED_MARKS)]
        return trees[0] if len(trees) == 1 else None

    def held_keys(self) -> frozenset[Keys]:
        """What the job changes in a config that a framework holds."""
        return frozenset(index_of(self.m).rewritten_in_framework)

    def arguments(self, values: Mapping[str, Value], site: Site) -> Settings:
        """The arguments of one call. Each is placed where its value is written."""
        settings = Settings(site.location)
        for name, value in values.items():
            passed_at = site.argument(name)
            for found in self.resolve(value):
                written_at = found.value.at if isinstance(found.value, Const) else None
                is_outside = found.origin == "flag" or (found.input is not None and found.origin == "written")
                at = (written_at if is_outside else None) or passed_at or site.location
                settings.add(self._setting((name,), found, at))
        return settings

    def _setting(self, keys: Keys, found: Resolved, at: Location) -> Setting:
        if found.input and found.input.tests and found.when & self.pinned:
            self.pinned &= ~found.when | self.condition(found)
        return Setting(keys, self._content(found.value), at, None, found.when, found.origin, found.sure)

    def _content(self, value: Value) -> Content:
        if isinstance(value, Container) and value.kind == "dict":
            return Opaque.BLOCK
        if isinstance(value, Container) and value.exact:
            items = [value_in(item, self.launch) for _, item in value.items]
            plain = tuple(item.value for item in items if isinstance(item, Const))
            return plain if len(plain) == len(items) else Opaque.UNKNOWN
        return value.value if isinstance(value, Const) else Opaque.UNKNOWN

    def from_dict(self, config: Container) -> Settings:
        index = index_of(self.m)
        made_at = config.made_at or self.m.site.location
        settings = Settings(first_character(made_at), rewritten=self.held_keys())

        def take(block: Container, above: Keys, outer: Condition, sure: bool) -> None:
            sure &= block.exact
            if not sure:
                settings.open.add(above)
            for key in list(block.entries.values):
                if not isinstance(key, str) or key == ANY_KEY:
                    continue
                keys = (*above, key)
                for found in self.resolve(self.m.read(block.entries, key)):
                    found = replace(found, when=found.when & outer, sure=found.sure and sure)
                    value = found.value
                    literal = value.value if isinstance(value, Const) and found.origin == "written" else Opaque.UNKNOWN
                    value_at = value.made_at if isinstance(value, Container) else getattr(value, "at", None)
                    mention = index.find(keys, literal, value_at, block.made_at)
                    setting = self._setting(keys, found, mention.at if mention else settings.at)
                    is_certain = mention and block.made_at and mention.owner == block.made_at
                    settings.add(replace(setting, key_at=mention.key_at if mention and is_certain else None))
                    if isinstance(value, Container) and value.kind == "dict" and len(keys) < DEEPEST_BLOCK:
                        take(value, keys, found.when, sure)

        take(config, (), ALWAYS, True)
        return settings

    def _texts(self, value: Value) -> Sequence[tuple[Condition, str | None, Location | None]]:
        """Each string that it may be, and where that is written."""
        if not isinstance(value, Text):
            return [(ALWAYS, string_of(value), value.at if isinstance(value, Const) else None)]
        texts: Sequence[tuple[Condition, str | None, Location | None]] = [(ALWAYS, "", None)]
        for part in value.parts:
            longer = [
                (when & self.condition(found), *_joined(text, at, found.value))
                for when, text, at in texts
                for found in self.resolve(part)
            ]
            texts = at_most(self.m, MOST_PATHS, longer, "config")
        return texts

    def _is_in_a_config(self, value: Const) -> bool:
        return value.at is not None and kind_of(self.m.project.root / value.at.path) == "config"

    def _shows_every_flag(self) -> bool:
        """Whether a flag that the command does not pass is sure to keep its default: no file of flags is named."""
        if self.launch is None:
            return False
        words = [part for word in self.launch.arguments for part in word.text.split("=", 1)]
        return not any(
            word.endswith(_FLAG_FILES) and not conventions.FLAG_OF_ANOTHER_FILE.search(before)
            for before, word in zip(("", *words), words, strict=False)
        )


def _joined(text: str | None, at: Location | None, part: Value) -> tuple[str | None, Location | None]:
    if text is None or not isinstance(part, Const) or part.value is None:
        return None, at
    return f"{text}{part.value}", part.at or at
