"""Follows a script's assignments, branches, loops and functions, and hands each other command to a callback."""

import re
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from auditor.model.finding import Location
from auditor.sources.launch.bash import builtins
from auditor.sources.launch.bash.branches import Branches
from auditor.sources.launch.bash.budget import PARSING_COST, Budget
from auditor.sources.launch.bash.calls import Call
from auditor.sources.launch.bash.expansion import LONGEST_MATCHED, LONGEST_VALUE, Expander
from auditor.sources.launch.bash.state import LONGEST_ARRAY, Shell
from auditor.sources.launch.bash.text import Sources, Text, joined, made_up, size_of
from auditor.sources.launch.words import UNKNOWN, parse

if TYPE_CHECKING:
    from tree_sitter import Node

_CLAUSES = ("elif_clause", "else_clause")
_READS_OPTIONS = re.compile(r"\$\{?[#1@]|\bgetopts\b")
_ASSIGNED = re.compile(r"\b(\w++) *+(?:\+\+|--|[-+*/]?=(?!=))|(?:\+\+|--)(\w+)")
_HERE_DOCUMENT = re.compile(r"<<-?\s*(['\"\\]?)")


class Walker:
    def __init__(self, sources: Sources, budget: Budget, root: str, on_call: Callable[[Shell, Call], None]) -> None:
        self._sources = sources
        self._budget = budget
        self._root = root
        self._on_call = on_call
        self._branches = Branches(sources, budget)
        self._expander = Expander(sources, budget, self._output_of)
        # Why a part was not followed.
        self.limit: str | None = None
        self._printed: list[Text | None] = []
        # The command that runs the string which is being read.
        self._caller: Location | None = None

    def run_script(self, shell: Shell) -> None:
        self._printed = []
        self.run_text(shell, shell.code)

    def run_text(self, shell: Shell, code: Text, caller: Location | None = None) -> None:
        self._budget.spend(PARSING_COST * len(code))
        tree = parse(code.chars)
        if caller is None and (broken := _first_error(tree, code)) and (at := self._sources.locate(broken[:1])):
            self.limit = f"the shell syntax at {at.path}:{at.line} could not be read, so commands may have been missed"
        outer = shell.code, self._caller
        shell.code, self._caller = code, caller
        try:
            self._run(shell, tree)
        finally:
            shell.code, self._caller = outer

    def _run(self, shell: Shell, node: "Node", redirects: Sequence["Node"] = ()) -> bool | None:
        """Returns whether it succeeds, if that is known."""
        self._budget.spend(node.end_byte - node.start_byte + shell.name_count)
        with self._budget.nested():
            return None if shell.ended else self._dispatch(shell, node, redirects)

    def _dispatch(self, shell: Shell, node: "Node", redirects: Sequence["Node"]) -> bool | None:
        children = [child for child in node.named_children if child.type != "comment"]
        if node.children and node.children[0].type == "((":
            return self._calculate(shell, node, shell.spelling(node)[2:-2])
        match node.type:
            case "command":
                return self._command(shell, node, redirects)
            case "variable_assignment":
                self._assign(shell, node)
            case "declaration_command" | "unset_command":
                self._declare(shell, node)
            case "function_definition" if children:
                shell.functions[shell.spelling(children[0])] = (node.child_by_field_name("body") or node, shell.code)
            case "redirected_statement" if children:
                return self._run(shell, children[0], children[1:])
            case "test_command":
                return builtins.test([word.chars for word in self._operands(shell, node.children[1:-1])])
            case "negated_command" if children:
                return None if (result := self._run(shell, children[0])) is None else not result
            case "list" if len(children) == 2:
                return self._list(shell, node, children[0], children[1], redirects)
            case "if_statement":
                self._if(shell, node.children)
            case "case_statement" if children:
                self._case(shell, children[0], children[1:])
            case "for_statement" | "while_statement" | "c_style_for_statement":
                self._loop(shell, node)
            case "subshell":
                self._run_all(shell.fork(), children)
            case "pipeline":
                for child in children:
                    self._run(shell.fork(), child, redirects if child == children[-1] else ())
            case _:
                return self._run_all(shell, children)
        return None

    def _calculate(self, shell: Shell, node: "Node", expression: str) -> bool | None:
        """`((...))` and `let`. What they assign becomes unknown."""
        for names in _ASSIGNED.findall(expression):
            shell.variables["".join(names)] = [self._expander.unknown(shell, node)]
        result = self._expander.calculated(shell, node, made_up(expression.replace("$", "")))
        return result.chars != "0" if result.known else None

    def _run_all(self, shell: Shell, nodes: Iterable["Node"]) -> bool | None:
        results = [self._run(shell, node) for node in nodes if node.is_named and node.type != "comment"]
        return results[-1] if results else None

    def _output_of(self, shell: Shell, node: "Node") -> Text | None:
        outer, self._printed = self._printed, []
        self._run_all(shell.fork(), node.named_children)
        printed, self._printed = self._printed, outer
        return printed[0] if len(printed) == 1 else None

    def _operands(self, shell: Shell, nodes: Iterable["Node"]) -> list[Text]:
        words = []
        for node in nodes:
            is_nested = node.type in ("binary_expression", "unary_expression")
            with self._budget.nested():
                words += self._operands(shell, node.children) if is_nested else [self._expander.value(shell, node)]
        return words

    def _assign(self, shell: Shell, node: "Node") -> str:
        target, value = node.child_by_field_name("name"), node.child_by_field_name("value")
        name = shell.spelling(target or node).partition("[")[0]
        if value and value.type == "array":
            items = [item for item in value.named_children if item.type != "comment"]
            new = [word for item in items for word in self._expander.words(shell, item)]
        else:
            new = [self._expander.value(shell, value) if value else Text()]
        if target and target.type == "subscript":
            new = [self._expander.unknown(shell, node)]
        elif any(child.type == "+=" for child in node.children):
            old = shell.variables.get(name, [])
            self._budget.spend(size_of(old))
            old = old if size_of(old) <= LONGEST_VALUE else [self._expander.unknown(shell, node)]
            new = [*old, *new] if value and value.type == "array" else [joined([*old[:1], *new])]
        if len(new) > LONGEST_ARRAY:
            new[LONGEST_ARRAY:] = [self._expander.unknown(shell, node)]
        shell.variables[name] = new
        return name

    def _declare(self, shell: Shell, node: "Node") -> None:
        keyword = node.children[0].type
        exports = keyword == "export" or any(shell.spelling(child) == "-x" for child in node.named_children)
        for child in node.named_children:
            name = self._assign(shell, child) if child.type == "variable_assignment" else shell.spelling(child)
            if keyword == "unset":
                shell.variables[name] = []
                shell.exported.add(name)
            elif exports:
                shell.exported.add(name)

    def _command(self, shell: Shell, node: "Node", redirects: Sequence["Node"]) -> bool | None:
        self._budget.count_command()
        spelled = [*node.children_by_field_name("name"), *node.children_by_field_name("argument")]
        # The grammar takes the words after a redirection for more of its targets.
        spelled += [word for one in redirects for word in one.children_by_field_name("destination")[1:]]
        words: list[Text] = []
        places: list[Location] = []
        for before, word in zip([None, *spelled], spelled, strict=False):
            expanded = self._expander.words(shell, word)
            # The grammar ends a word at a continuation, and the shell does not.
            if before and words and expanded and shell.code.chars[before.end_byte : word.start_byte] == "\\\n":
                words[-1] += expanded.pop(0)
            words += expanded
            places += [self._place(shell, word)] * len(expanded)
        if not words:
            return None
        name, given = words[0].chars, self._here_document(shell, redirects)
        if name in ("true", "false", ":"):
            return name != "false"
        if name == "test":
            return builtins.test([word.chars for word in words[1:]])
        if name in shell.functions:
            self._call_function(shell, name, words[1:])
        elif name == "let":
            self._calculate(shell, node, joined(words[1:], " ").chars)
        elif name == "expr":
            self._printed.append(self._expander.calculated(shell, node, joined(words[1:], " ")))
        elif not builtins.change(shell, name, words[1:], given):
            self._printed.append(builtins.output(shell, name, words[1:], given, self._root))
            prefixes = [child for child in node.named_children if child.type == "variable_assignment"]
            own = shell.fork() if prefixes else shell
            own.exported.update([self._assign(own, prefix) for prefix in prefixes])
            self._on_call(own, Call(words, places, given, self._caller is None))
        return None

    def _place(self, shell: Shell, word: "Node") -> Location:
        written = shell.written(word)
        first, last = self._sources.locate(written[:1]), self._sources.locate(written[-1:])
        if first is None or last is None or first.path != last.path or last < first:
            return self._caller or first or Location("")
        place = Location(first.path, first.line, first.column, last.end_line, last.end_column)
        return place if self._caller is None or self._caller.contains(place) else self._caller

    def _here_document(self, shell: Shell, redirects: Sequence["Node"]) -> Text | None:
        for redirect in redirects:
            body = next((child for child in redirect.children if child.type == "heredoc_body"), None)
            if body and (start := _HERE_DOCUMENT.match(shell.spelling(redirect))):
                return shell.written(body) if start[1] else self._expander.here_document(shell, body)
        return None

    def _call_function(self, shell: Shell, name: str, arguments: list[Text]) -> None:
        body, code = definition = shell.functions.pop(name)  # so that recursion ends
        outer, before = (shell.code, shell.arguments, self._caller), dict(shell.variables)
        shell.code, shell.arguments, self._caller = code, arguments, None
        self._run(shell, body)
        for declared in re.findall(r"\blocal[ \t]+(?:-\w+[ \t]+)?(\w+)", shell.spelling(body)):
            shell.variables.pop(declared, None)
            shell.variables.update({declared: before[declared]} if declared in before else {})
        shell.code, shell.arguments, self._caller = outer
        shell.functions[name] = definition
        shell.ended = None if shell.ended == "return" else shell.ended

    def _list(
        self, shell: Shell, node: "Node", left: "Node", right: "Node", redirects: Sequence["Node"]
    ) -> bool | None:
        goes_on_if = any(child.type == "&&" for child in node.children)
        result = self._run(shell, left)
        # In `cd folder && python train.py`, the first is meant to succeed.
        if result is None and not re.match(r"!? *(?:\[|\(\(|test\b)", shell.spelling(left)):
            if goes_on_if:
                self._run(shell, right, redirects)
                return None
        elif result is not None:
            return self._run(shell, right, redirects) if result == goes_on_if else result
        self._branches.either(
            shell, [lambda one: self._run(one, right, redirects), lambda _: None], shell.spelling(left)
        )
        return None

    def _if(self, shell: Shell, nodes: list["Node"]) -> None:
        then = next((index for index, node in enumerate(nodes) if node.type == "then"), 0)
        clauses = [node for node in nodes if node.type in _CLAUSES]
        body = [node for node in nodes[then:] if node.type not in _CLAUSES]
        result = self._run_all(shell, nodes[:then]) if then else True
        ways: list[Callable[[Shell], object]] = [
            lambda one: self._run_all(one, body),
            lambda one: self._if(one, [*clauses[0].children, *clauses[1:]]) if clauses else None,
        ]
        with self._budget.nested():
            if result is None:
                self._branches.either(shell, ways, " ".join(map(shell.spelling, nodes[:then])))
            else:
                ways[0 if result else 1](shell)

    def _case(self, shell: Shell, subject: "Node", items: list["Node"]) -> None:
        value = self._expander.value(shell, subject)

        def way(item: "Node") -> Callable[[Shell], object]:
            patterns = set(item.children_by_field_name("value"))
            return lambda one: self._run_all(one, [child for child in item.children if child not in patterns])

        def matches(item: "Node", text: str) -> bool:
            patterns = (self._expander.value(shell, one).chars for one in item.children_by_field_name("value"))
            return any(len(pattern) <= LONGEST_MATCHED and fnmatchcase(text, pattern) for pattern in patterns)

        if not value.known:
            has_default = any(matches(item, UNKNOWN) for item in items)
            self._branches.either(shell, [*map(way, items), *([] if has_default else [lambda _: None])])
        elif chosen := next((item for item in items if matches(item, value.chars)), None):
            way(chosen)(shell)

    def _loop(self, shell: Shell, node: "Node") -> None:
        """One pass, in which what differs from pass to pass is unknown."""
        body, variable = node.child_by_field_name("body"), node.child_by_field_name("variable")
        if body is None:
            return
        head = shell.code.chars[node.start_byte : body.start_byte]
        # A loop over the script's own options leaves the defaults as they are.
        if _READS_OPTIONS.search(head) and not shell.arguments and "case" in shell.spelling(body):
            return
        if variable:
            values = [word for one in node.children_by_field_name("value") for word in self._expander.words(shell, one)]
            is_single = len(values) == 1 and "*" not in values[0].chars
            shell.variables[shell.spelling(variable)] = (
                values if is_single else [self._expander.unknown(shell, variable)]
            )
        elif node.type == "while_statement":
            self._run_all(shell, node.children_by_field_name("condition"))
        else:
            shell.variables.update({name: [made_up(UNKNOWN)] for name in re.findall(r"\b(\w++) *+=", head)})
        self._branches.either(shell, [lambda one: self._run(one, body), lambda _: None])


def _first_error(node: "Node", code: Text) -> Text | None:
    """The grammar also objects to a continuation that nothing follows, which the shell accepts."""
    while node.type != "ERROR":
        broken = next((child for child in node.children if child.has_error), None)
        if broken is None or broken.is_missing:
            return code[node.start_byte : node.end_byte] if node.has_error else None
        node = broken
    written = code[node.start_byte : node.end_byte]
    return written if written.chars.strip("\\ \t\n") else None
