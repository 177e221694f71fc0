"""Finds the installed rule packs and the rules in them."""

import difflib
import importlib
import pkgutil
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.metadata import entry_points

from auditor.model.errors import UsageError
from auditor.rule.definition import Rule


@cache
def all_rules() -> dict[str, Rule]:
    """Every `RULE` in the packages that the `auditor.rules` entry point names, by id."""
    rules: list[Rule] = []
    for pack in sorted({entry.value for entry in entry_points(group="auditor.rules")}):
        try:
            rules += _rules_in(pack)
        except Exception as error:
            raise UsageError(f"the rule pack `{pack}` cannot be loaded: {error!r}") from error
    return {rule.id: rule for rule in sorted(rules, key=lambda rule: (rule.family, rule.id))}


def find_rule(name: str) -> Rule:
    rules = all_rules()
    if name not in rules:
        close = difflib.get_close_matches(name, rules, n=1)
        hint = f"did you mean `{close[0]}`?" if close else "`audit rules` lists them"
        raise UsageError(f"there is no rule `{name}`; {hint}")
    return rules[name]


def choose_rules(select: Iterable[str] = (), ignore: Iterable[str] = ()) -> list[Rule]:
    """The selected rules (all, if none is named) less the ignored ones. A family's name stands for its rules."""
    chosen = (_expand(select) or set(all_rules())) - _expand(ignore)
    return [rule for rule in all_rules().values() if rule.id in chosen]


def _expand(names: Iterable[str]) -> set[str]:
    ids: set[str] = set()
    for name in names:
        ids |= {rule.id for rule in all_rules().values() if rule.family == name} or {find_rule(name).id}
    return ids


def _rules_in(pack: str) -> Iterator[Rule]:
    package = importlib.import_module(pack)
    for module in pkgutil.walk_packages(package.__path__, f"{pack}."):
        rule = getattr(importlib.import_module(module.name), "RULE", None)
        if isinstance(rule, Rule):
            yield rule
