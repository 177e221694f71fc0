"""Describes a place in a lowered file in terms that layout, comments and line numbers do not affect."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass

from msgspec import Struct

from auditor.sources.python import ir

_BLOCKS = ("body", "handlers", "cases", "orelse", "final")
_COMPOUND = (ir.If, ir.For, ir.While, ir.With, ir.Try, ir.Handler, ir.Match, ir.Case, ir.FunctionDef, ir.ClassDef)


class Site(Struct, frozen=True):
    # The enclosing definitions, `Model.training_step`. Empty at the top of a file.
    scope: str
    # Digests: of the code and what it is assigned to; of its statement and the headers around; of the statement before.
    code: str
    context: str = ""
    after: str = ""
    # A name that the text of any file with this code contains.
    word: str = ""


def digest(*parts: object) -> str:
    return hashlib.sha256("\0".join(map(str, parts)).encode(errors="backslashreplace")).hexdigest()[:16]


@dataclass(frozen=True)
class _Statement:
    node: ir.Node
    scope: str
    headers: tuple[tuple[ir.Node, str], ...]
    previous: ir.Node | None

    def context(self) -> str:
        return digest(*(f"{_spelling(header)} {block}" for header, block in self.headers), _spelling(self.node))

    def code_of(self, part: ir.Node) -> str:
        if isinstance(part, ir.Evaluate):
            part = part.value
        targets = self.node.targets if isinstance(self.node, ir.Assign) else []
        return digest(*map(_spelling, (part, *targets)))


class Outline:
    def __init__(self, module: ir.Module) -> None:
        self._statements = sorted(_statements(module), key=lambda statement: statement.node.span[:2])
        self._parts = {part.span: (one, part) for one in self._statements for part in _parts(one.node)}
        self.scopes = {"", *(statement.scope for statement in self._statements)}

    def site(self, span: ir.Span) -> Site | None:
        """A span that is no node's, such as a whole line that a run reports, stands for its statement."""
        if span in self._parts:
            statement, part = self._parts[span]
        elif started := [one for one in self._statements if one.node.span[0] <= span[0]]:
            statement, part = started[-1], started[-1].node
        else:
            return None
        names = [one.name for one in _parts(part) if isinstance(one, ir.Name | ir.Attribute) and one.name.isascii()]
        return Site(
            scope=statement.scope,
            code=statement.code_of(part),
            context=statement.context(),
            after=digest(_spelling(statement.previous) if statement.previous else ""),
            word=max(names, key=len, default=""),
        )

    def contexts_of(self, site: Site) -> set[str]:
        """Those in which a scope of the same name holds the same code."""
        alike = (statement for statement in self._statements if statement.scope == site.scope)
        return {one.context() for one in alike if any(one.code_of(part) == site.code for part in _parts(one.node))}


def _statements(module: ir.Module) -> Iterator[_Statement]:
    pending: list[tuple[list[ir.Stmt], str, tuple[tuple[ir.Node, str], ...]]] = [(module.body, "", ())]
    while pending:
        block, scope, headers = pending.pop()
        for index, node in enumerate(block):
            yield _Statement(node, scope, headers, block[index - 1] if index else None)
            if isinstance(node, ir.FunctionDef | ir.ClassDef):
                pending.append((node.body, f"{scope}.{node.name}".removeprefix("."), ()))
            elif isinstance(node, _COMPOUND):
                pending += [(getattr(node, name, []), scope, (*headers, (node, name))) for name in _BLOCKS]


def _contents(top: ir.Node) -> Iterator[object]:
    """Every node, list and value under `top`, parents first, without the blocks of a compound statement."""
    pending: list[object] = [top]
    while pending:
        item = pending.pop()
        yield item
        if isinstance(item, ir.Node):
            left_out = ("span", *_BLOCKS) if item is top and isinstance(item, _COMPOUND) else ("span",)
            pending += [getattr(item, name) for name in reversed(item.__struct_fields__) if name not in left_out]
        elif isinstance(item, list | tuple):
            pending += reversed(item)


def _parts(top: ir.Node) -> Iterator[ir.Node]:
    return (item for item in _contents(top) if isinstance(item, ir.Node))


def _spelling(top: ir.Node) -> str:
    """Baselines store digests of this, so a change to the nodes of `ir` must leave it as it is."""
    return " ".join(map(_word, _contents(top)))


def _word(item: object) -> str:
    if isinstance(item, ir.Node):
        return type(item).__name__
    return f"[{len(item)}]" if isinstance(item, list | tuple) else ascii(item)
