"""What one shell knows at a point of its script."""

import posixpath
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from auditor.model.launch import Options, Starter
from auditor.sources.launch.bash.text import START, Text

if TYPE_CHECKING:
    from tree_sitter import Node

# The items beyond are unknown.
LONGEST_ARRAY = 1000


@dataclass
class Shell:
    # The text that the nodes being run were parsed from, and the absolute name of its file.
    code: Text
    file: str
    # `$0`.
    name: str
    # A plain value is an array of one.
    variables: dict[str, list[Text]] = field(default_factory=dict)
    # The environment that the first script is started in.
    inherited: dict[str, list[Text]] = field(default_factory=dict)
    exported: set[str] = field(default_factory=set)
    functions: dict[str, tuple["Node", Text]] = field(default_factory=dict)
    # None in the first script, whose arguments are not known.
    arguments: list[Text] | None = None
    folder: str = START
    folders_left: tuple[str, ...] = ()
    batch: Options | None = None
    starter: Starter | None = None
    wrapped: bool = False
    # `exit` or `return` was reached.
    ended: str | None = None

    def written(self, node: "Node") -> Text:
        return self.code[node.start_byte : node.end_byte]

    def spelling(self, node: "Node") -> str:
        return self.code.chars[node.start_byte : node.end_byte]

    @property
    def name_count(self) -> int:
        return len(self.variables) + len(self.exported) + len(self.functions)

    def fork(self) -> "Shell":
        return replace(
            self, variables=dict(self.variables), exported=set(self.exported), functions=dict(self.functions)
        )

    def child(self) -> "Shell":
        """A new process, which gets only what is exported."""
        child = self.fork()
        child.variables = {name: value for name, value in self.variables.items() if name in self.exported}
        return child

    def resolve(self, path: str) -> str:
        return path if path.startswith(START) else posixpath.join(self.folder, path)
