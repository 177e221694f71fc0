"""What a job's source does with the rank: whether it picks data by it, and whether it seeds by it.

This reads the source, since an index or a seed leaves no trace in the value that it picks or draws.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Literal

from msgspec import Struct

from auditor.analysis.timeline.executed import Block, Executed
from auditor.sources.python import ir
from auditor.sources.python.walking import last_name, walk

_RANK = re.compile(r"(^|_)(rank|process_index|(proc|process|replica|shard)_(id|idx|index))($|_)", re.IGNORECASE)
_ARITHMETIC_CALLS = frozenset({"int", "str", "min", "max", "round", "ceil", "floor", "format", "join", "Path", "hash"})
_PICKING_CALLS = frozenset({"range", "arange", "islice", "slice", "narrow"})
_SPLITTING_CALLS = frozenset({"scatter", "scatter_object_list", "split_between_processes", "split_by_node"})
_DATA_CALL = re.compile(r"data|shard|split|partition|folder|corpus|glob|memmap|^(load|read|open)", re.IGNORECASE)
_NO_DATA_CALL = re.compile(r"parallel|sampler|fully_shard|checkpoint|model|state|loader$", re.IGNORECASE)
_NO_DATA = re.compile(r"gpu|device|gather|group|port|mesh|environ", re.IGNORECASE)

Seeding = Literal["none", "equal", "by rank"]


class RankUses(Struct, frozen=True):
    picks_data: bool
    seeding: Seeding


def rank_uses(code: Executed, rank_names: frozenset[str]) -> RankUses:
    picks, seeds = False, set()
    # Callers come before their callees, so that a parameter which is given the rank is known to hold it.
    given: defaultdict[Block, set[str]] = defaultdict(set)
    by_name: defaultdict[str, list[Block]] = defaultdict(list)
    for block in code.outside_models:
        by_name[block.name].append(block)
    for block in code.outside_models:
        ranks = _Ranks(block.nodes, rank_names | given[block])
        gathers = any("gather" in name for name in block.names) and not any("Loader" in name for name in block.names)
        picks = picks or (not gathers and any(ranks.picks_data(node, code.defined) for node in block.nodes))
        seeds |= set(ranks.seedings(block.nodes))
        for call in (node for node in block.nodes if isinstance(node, ir.Call)):
            for callee in by_name.get(last_name(call.callee) or "?", ()):
                given[callee].update(ranks.parameters_given_it(call, callee))
    return RankUses(picks, "by rank" if True in seeds else "equal" if seeds else "none")


def looks_at_rank(nodes: list[ir.Node], rank_names: frozenset[str]) -> bool:
    """For more than telling the first rank from the others."""
    ranks = _Ranks([], rank_names)
    guards = [node.left for node in nodes if isinstance(node, ir.Compare) and isinstance(node.operands[0], ir.Constant)]
    in_guards = {id(node) for guard in guards if not isinstance(guard, ir.Binary) for node in walk([guard])}
    return any(ranks.is_rank(node) and id(node) not in in_guards for node in nodes)


class _Ranks:
    """The names that hold the rank in one function, or a number or text computed from it."""

    def __init__(self, block: list[ir.Node], known: frozenset[str]) -> None:
        self._names = set(known)
        self._derived: set[str] = set()
        assignments = [node for node in block if isinstance(node, ir.Assign | ir.AugmentedAssign)]
        for node in sorted(assignments, key=lambda node: node.span):
            if self._computed_from_rank(node.value):
                targets = node.targets if isinstance(node, ir.Assign) else [node.target]
                named = [one for each in targets for one in (each.items if isinstance(each, ir.Collection) else [each])]
                self._derived.update(one.name for one in named if isinstance(one, ir.Name | ir.Attribute))

    def is_rank(self, node: ir.Node) -> bool:
        if isinstance(node, ir.Constant):
            return node.value in ("RANK", "LOCAL_RANK", "SLURM_PROCID")
        if not isinstance(node, ir.Name | ir.Attribute):
            return False
        return node.name in self._names or node.name in self._derived or bool(_RANK.search(node.name))

    def picks_data(self, node: ir.Node, defined: frozenset[str]) -> bool:
        match node:
            case ir.Subscript():
                return not _NO_DATA.search(last_name(node.value)) and self._mentions([node.index])
            case ir.Compare():
                sides = [node.left, *node.operands]
                remainders = [side for side in sides if isinstance(side, ir.Binary) and side.operator == "%"]
                return (
                    bool(remainders) and self._mentions(sides) and not self._mentions(each.left for each in remainders)
                )
            case ir.Call():
                return self._call_picks_data(node, defined)
        return False

    def parameters_given_it(self, call: ir.Call, callee: Block) -> Iterator[str]:
        parameters = callee.function.definition.parameters if callee.function else []
        names = [each.name for each in parameters if each.name not in ("self", "cls")]
        for position, argument in enumerate(call.arguments):
            if self._computed_from_rank(argument.value):
                yield from [argument.keyword] if argument.keyword else names[position : position + 1]

    def seedings(self, block: list[ir.Node]) -> Iterator[bool]:
        """For each seed that is set, whether it differs between ranks."""
        if any("seed" in name.lower() for name in self._derived):
            yield True
        for node in block:
            name = last_name(node.callee) if isinstance(node, ir.Call) else ""
            if isinstance(node, ir.Call) and (
                "seed" in name.lower() or name in ("default_rng", "RandomState", "Random")
            ):
                if any(each.keyword == "device_specific" for each in node.arguments) or self._mentions(node.arguments):
                    yield True
                elif node.arguments:
                    yield False

    def _call_picks_data(self, call: ir.Call, defined: frozenset[str]) -> bool:
        name = last_name(call.callee)
        given = [each.value for each in call.arguments if not re.search("device|map_location", each.keyword or "")]
        if name in _SPLITTING_CALLS:
            return name != "scatter" or any(each.keyword == "src" for each in call.arguments) or len(given) == 2
        if name in _PICKING_CALLS:
            return self._mentions(given)
        if not _DATA_CALL.search(name) or _NO_DATA_CALL.search(name):
            return False
        if name == "open" and any(isinstance(each, ir.Constant) and str(each.value)[:1] in "wa" for each in given[1:]):
            return False
        if name in defined:
            return False  # what the project's own function does with the rank is seen in that function
        return any(map(self._computed_from_rank, given[:1] if name == "load" else given))

    def _mentions(self, nodes: Iterable[ir.Node]) -> bool:
        return any(map(self.is_rank, walk(nodes)))

    def _computed_from_rank(self, node: ir.Expr) -> bool:
        parts: list[ir.Expr] = []
        match node:
            case ir.Binary():
                parts = [node.left, node.right]
            case ir.FormattedString():
                parts = node.parts
            case ir.Collection(kind="tuple"):
                parts = node.items
            case ir.Conditional():
                parts = [node.body, node.orelse]
            case ir.Subscript() if last_name(node.value) == "environ":
                parts = [node.index]
            case ir.Call():
                passes_on = last_name(node.callee) in _ARITHMETIC_CALLS
                parts = [each.value for each in node.arguments] if passes_on else [node.callee]
        return self.is_rank(node) or any(map(self._computed_from_rank, parts))
