"""Makes one value of all the ways in which a job can be configured.

A config group's other options and the project's launch commands are *variants*. Each has a condition of its own, and a
key holds another value only under the variants that change it.
"""

import re
from collections.abc import Hashable, Iterable, Sequence

from msgspec import Struct

from auditor.analysis.domain.choices import choose
from auditor.analysis.domain.conditions import ALWAYS, NEVER, Condition, new_condition
from auditor.analysis.domain.config_variants import InForce
from auditor.analysis.domain.values import MISSING, Const, Input, Unknown, Value, sequence
from auditor.analysis.interpreter.libraries import inputs
from auditor.analysis.interpreter.libraries.configs import configured
from auditor.analysis.interpreter.libraries.configs.configured import Flavour
from auditor.analysis.interpreter.python import containers
from auditor.analysis.interpreter.python.machine import Machine
from auditor.frameworks import conventions
from auditor.model.launch import Launch
from auditor.sources import configs
from auditor.sources.configs import Mapping, Node, Scalar
from auditor.sources.configs.composing import trees
from auditor.sources.configs.composing.trees import Keys
from auditor.sources.launch.words import UNKNOWN

MOST_IN_A_GROUP = 6
MOST_VARIANTS = 24
# A larger file is data.
MOST_VALUES = 5_000
LARGEST_COUNT = 16
LONGEST_CLAUSE = 60

_BYSTANDER = re.compile(r"(pytorch_)?lightning\..*\b(loggers|callbacks)\.\w.*|.*Logger")


class Variant(Struct):
    # None if what the command asks for cannot be read.
    tree: Node | None
    # As a condition of a finding states it: "with `trainer=ddp`".
    clause: str
    # Variants of one group exclude each other.
    group: str = ""
    launch: Launch | None = None


def clause_for(words: Iterable[str], launch: Launch | None = None) -> str:
    said = " ".join(words)
    if launch and (len(said) > LONGEST_CLAUSE or UNKNOWN in said):
        return f"as {launch.location.path}:{launch.location.line} starts it"
    return f"with `{said}`"


def as_value(m: Machine, usual: Node | None, variants: Sequence[Variant], flavour: Flavour) -> Value:
    """`usual` is the config when nothing is asked for. Without one, the first variant takes its place."""
    readable = [variant for variant in variants if variant.tree and not _is_data(variant.tree)]
    base = usual if usual and not _is_data(usual) else readable[0].tree if readable else None
    if base is None:
        return inputs.unread_config()
    taken: dict[str, Condition] = {}
    others: list[tuple[Condition, Node | None]] = []
    for variant in _worth_following(m, base, readable):
        when = new_condition(("", variant.clause), default=False)
        when.atom.offered = True
        when &= ~taken.get(variant.group, NEVER)
        taken[variant.group] = taken.get(variant.group, NEVER) | when
        others.append((when, variant.tree))
    _note_choices(m, base, others, readable)
    launched = {id(variant.launch): variant.tree for variant in reversed(variants) if variant.launch}
    return _Builder(m, flavour, usual, launched).build(base, others, ())


def _note_choices(
    m: Machine, base: Node, others: list[tuple[Condition, Node | None]], variants: Iterable[Variant]
) -> None:
    """Config rules judge each launch with the variant that it picks, and not at all if that one was left out."""
    followed, usual = {_summary(tree): when for when, tree in others if tree}, _summary(base)
    for variant in variants:
        if variant.launch and variant.tree:
            summary = _summary(variant.tree)
            rivals = followed.values() if summary in followed or summary == usual else [ALWAYS]
            m.state(InForce).choose(variant.launch, followed.get(summary), rivals)


def _is_data(tree: Node) -> bool:
    return any(count >= MOST_VALUES for count, _ in enumerate(trees.leaves(tree)))


def _worth_following(m: Machine, base: Node, variants: Iterable[Variant]) -> Sequence[Variant]:
    """One for each change of hardware or code, and only then those that change something else."""
    usual = _summary(base)
    seen: set[Hashable] = set()
    ranked: list[tuple[tuple[bool, bool], Variant]] = []
    for variant in sorted(variants, key=lambda variant: variant.launch is not None):
        changes = _summary(variant.tree) ^ usual if variant.tree else frozenset()
        hardware = frozenset((keys, kind) for keys, kind in changes if conventions.HARDWARE_KEY.search(_name(keys)))
        code = frozenset((keys, kind) for keys, kind in changes if conventions.CODE_KEY.fullmatch(_name(keys)))
        if changes and changes not in seen:
            old_hardware, old_code = (not part or (variant.group, part) in seen for part in (hardware, code))
            ranked.append(((old_hardware, old_code), variant))
            seen |= {changes, (variant.group, hardware), (variant.group, code)}
    kept: list[Variant] = []
    for _, variant in sorted(ranked, key=lambda pair: pair[0]):
        if sum(other.group == variant.group for other in kept) < MOST_IN_A_GROUP:
            kept.append(variant)
    if min(len(kept), MOST_VARIANTS) < len(ranked):
        m.give_up("too-many", base.at.path)
    return kept[:MOST_VARIANTS]


def _name(keys: Keys) -> str:
    return next((str(key) for key in reversed(keys) if not str(key).isdecimal()), "")


def _summary(tree: Node) -> frozenset[tuple[Keys, Hashable]]:
    """Its values, without hyperparameters and the settings of Lightning's own loggers and callbacks."""
    found = list(trees.leaves(tree))
    idle = {keys[:-1] for keys, leaf in found if _name(keys) == "_target_" and _BYSTANDER.fullmatch(str(leaf.value))}
    return frozenset(
        (keys, _kind_of(leaf))
        for keys, leaf in found
        if _kind_of(leaf) != "number" and not any(keys[:depth] in idle for depth in range(len(keys)))
    )


def _kind_of(node: Node | None) -> Hashable:
    """Values of one kind are not told apart."""
    if isinstance(node, configs.Sequence):
        return tuple((keys, _kind_of(leaf)) for keys, leaf in trees.leaves(node))
    if not isinstance(node, Scalar):
        return type(node).__name__
    if not trees.is_known(node):
        return "unknown"
    is_hyperparameter = isinstance(node.value, float) or (isinstance(node.value, int) and node.value > LARGEST_COUNT)
    return "number" if is_hyperparameter else repr(node.value)


class _Builder(Struct):
    m: Machine
    flavour: Flavour
    usual: Node | None
    launched: dict[int, Node | None]
    # Keys that refer to one value share its input, so that tests of them agree.
    shared: dict[int, Value] = {}

    def build(self, base: Node | None, others: list[tuple[Condition, Node | None]], keys: Keys) -> Value:
        usual = _kind_of(base)
        by_kind: dict[Hashable, list[tuple[Condition, Node | None]]] = {usual: []}
        picks: dict[Hashable, Condition] = {}
        left = ALWAYS
        for when, node in others:
            kind = _kind_of(node)
            by_kind.setdefault(kind, []).append((when, node))
            if kind != usual:
                picks[kind] = picks.get(kind, NEVER) | (when & left)
                left &= ~when
        changed = [(when, self._other(by_kind[kind], keys)) for kind, when in picks.items()]
        return choose([(left, self._one(base, by_kind[usual], keys)), *changed])

    def _other(self, alike: list[tuple[Condition, Node | None]], keys: Keys) -> Value:
        """Whoever picks a variant asks for its values, so they are constants."""
        node = alike[0][1]
        if isinstance(node, Scalar) and trees.is_known(node) and _kind_of(node) != "number":
            return Const(node.value, node.at)
        return self._one(node, alike[1:], keys)

    def _one(self, node: Node | None, alike: list[tuple[Condition, Node | None]], keys: Keys) -> Value:
        label = ".".join(map(str, keys))
        if node is None:
            return MISSING
        if isinstance(node, Scalar):
            if id(node) not in self.shared:
                self.shared[id(node)] = self._input(node, keys, label)
            return self.shared[id(node)]
        if node.tag or len(keys) > configured.DEEPEST:
            return inputs.free_input(self.m, label or "config", "", MISSING)
        made = configured.new(self.m, "dict" if isinstance(node, Mapping) else "list", self.flavour, label, node.at)
        own = trees.children(node)
        if isinstance(node, Mapping):
            theirs = [(when, trees.children(other)) for when, other in alike if other is not node]
            for key in dict.fromkeys([*own, *(key for _, entries in theirs for key in entries)]):
                others = [(when, entries.get(key)) for when, entries in theirs]
                made.entries.values[key] = self.build(own.get(key), others, (*keys, key))
        else:
            items = list(own.items())[: containers.MOST_ITEMS]
            made.items = [(ALWAYS, self._one(item, [], (*keys, key))) for key, item in items]
            made.exact = len(items) == len(own)
        return made

    def _input(self, node: Scalar, keys: Keys, label: str) -> Value:
        if trees.is_known(node):
            value = configured.setting(self.m, label, Const(node.value, node.at))
        else:
            value = inputs.free_input(self.m, label, _name(keys), MISSING)
        if isinstance(value, Unknown) and value.input:
            value.input = Input(label, value.input.default, lambda launch: self._under(launch, keys))
            if (target := trees.reference_in(node, keys)) is not None:
                value.slots.values[configured.REFERENCE] = Const(".".join(map(str, target)))
        return value

    def _under(self, launch: Launch | None, keys: Keys) -> Value | None:
        node = trees.select(self.launched.get(id(launch), self.usual), keys)
        if isinstance(node, configs.Sequence):
            return sequence("list", (_constant(item) or Unknown() for item in node.items))
        return _constant(node)


def _constant(node: Node | None) -> Const | None:
    return Const(node.value, node.at) if isinstance(node, Scalar) and trees.is_known(node) else None
