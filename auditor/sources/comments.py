"""The `# audit: ignore[rule-id] reason` comments of any file."""

import re
from collections.abc import Iterator, Sequence

from auditor.sources.python import ir

_COMMENT = re.compile(r"#\s*audit:\s*ignore(?![\w-])\s*(?:\[([^\]]*)\])?(.*?)(?=#\s*audit:|$)")


def ignored_in(comment: str) -> Iterator[tuple[list[str], str]]:
    """The rules and the reason of each. One without rules silences nothing, and is kept to be reported."""
    return (((match[1] or "").replace(",", " ").split(), match[2].strip()) for match in _COMMENT.finditer(comment))


def suppressions_in(lines: Sequence[str]) -> list[ir.Suppression]:
    """In a shell script or a config. A comment covers its own line or else the next, with their continuations."""
    found = []
    for number, line in enumerate(lines, 1):
        for rules, reason in ignored_in(line):
            first = next(
                (index for index in range(number - 1, len(lines)) if _says_something(lines[index])), number - 1
            )
            last = first
            while first and lines[first - 1].endswith("\\"):
                first -= 1
            while last + 1 < len(lines) and lines[last].endswith("\\"):
                last += 1
            found.append(ir.Suppression(number, rules, reason, first + 1, last + 1))
    return found


def _says_something(line: str) -> bool:
    return line.startswith("#SBATCH") or line.strip()[:1] not in ("", "#")
