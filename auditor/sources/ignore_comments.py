"""The `# audit: ignore[rule-id] reason` comments of any file."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence

from auditor.sources.python import ir

_COMMENT = re.compile(r"#\s*audit:\s*ignore(?![\w-])\s*+(?:\[([^\]#]*)\])?(.*?)(?=#\s*audit:|$)")


def ignored_in(comment: str) -> Iterator[tuple[list[str], str]]:
    """The rules and the reason of each. One without rules silences nothing, and is kept to be reported."""
    return (((match[1] or "").replace(",", " ").split(), match[2].strip()) for match in _COMMENT.finditer(comment))


def suppressions_in(lines: Sequence[str]) -> list[ir.Suppression]:
    """In a shell script or a config. A comment covers its own line or else the next, with their continuations."""
    comments = [(number, *comment) for number, line in enumerate(lines, 1) for comment in ignored_in(line)]
    if not comments:
        return []
    filled = [number for number, line in enumerate(lines, 1) if _says_something(line)]
    ends = [0, *(number for number, line in enumerate(lines[:-1], 1) if not line.endswith("\\")), len(lines)]
    found = []
    for number, rules, reason in comments:
        following = bisect_left(filled, number)
        end = bisect_left(ends, filled[following] if following < len(filled) else number)
        found.append(ir.Suppression(number, rules, reason, ends[end - 1] + 1, ends[end]))
    return found


def _says_something(line: str) -> bool:
    return line.startswith("#SBATCH") or line.strip()[:1] not in ("", "#")
