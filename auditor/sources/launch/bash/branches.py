"""What a shell knows after a branch whose way is not known."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from auditor.sources.launch.bash.budget import PARSING_COST, WORD_COST, Budget
from auditor.sources.launch.bash.state import Shell
from auditor.sources.launch.bash.text import Sources, Text, joined, size_of
from auditor.sources.launch.words import UNKNOWN


@dataclass(frozen=True)
class Branches:
    sources: Sources
    budget: Budget

    def either(self, shell: Shell, ways: Sequence[Callable[[Shell], object]], test: str = "") -> None:
        """Runs each way on a copy. Afterwards a variable is known only if those that go on agree on it."""
        self.budget.spend(WORD_COST * shell.name_count * len(ways))
        forks = [shell.fork() for _ in ways]
        for way, fork in zip(ways, forks, strict=True):
            way(fork)
        left = [fork for fork in forks if not fork.ended]
        if not left:
            shell.ended = forks[0].ended if forks else None
            return
        for name in {name for fork in left for name in fork.variables}:
            values = [fork.variables[name] for fork in left if name in fork.variables]
            if len(values) < len(left) or any(value is not values[0] for value in values):
                self.budget.spend(WORD_COST * len(left) + PARSING_COST * sum(map(size_of, values)))
            # `[ -z "$GPUS" ] && GPUS=8` gives a default.
            is_default = len(values) < len(left) and re.search(rf"\$\{{?{re.escape(name)}\b", test)
            if is_default:
                self.sources.note_default(joined(values[0]))
            agreed = _common(values) if is_default or len(values) == len(left) else _common([*values, []])
            shell.variables[name] = agreed
        for fork in left:
            shell.exported |= fork.exported
            shell.functions |= fork.functions
        shell.folder = left[0].folder if len({fork.folder for fork in left}) == 1 else UNKNOWN
        shell.arguments = left[0].arguments if all(fork.arguments == left[0].arguments for fork in left) else None


def _common(values: list[list[Text]]) -> list[Text]:
    """What the values of one variable share: the words that all begin with, then something unknown."""
    first = values[0]
    if all(value is first or [item.chars for item in value] == [item.chars for item in first] for value in values):
        return first
    longest = max(values, key=lambda value: len(joined(value)))
    is_array = any(len(value) > 1 for value in values)
    lists = values if is_array else [joined(value).split() for value in values]
    shared = []
    for words in zip(*lists, strict=False):
        if len({word.chars for word in words}) > 1:
            break
        shared.append(words[0])
    shared.append(joined(longest).rewritten(UNKNOWN))
    return shared if is_array else [joined(shared, " ")]
