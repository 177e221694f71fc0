"""Says whether a job failed because of its protection. If so it is `unsupported`, and not at fault."""

import ast
import os
import re
from dataclasses import replace
from pathlib import Path

from auditor.dryrun.outcome import Conclusion
from auditor.dryrun.plan import Plan
from auditor.dryrun.protection.account import shown_target
from auditor.dryrun.protection.ledger import Entry
from auditor.dryrun.supervisor import Ending, Supervisor
from auditor.model.probe_events import Failed, StepEnded
from auditor.probe.file_names import native
from auditor.probe.protection.overlay import PLANTED_AT, Overlay

# An error that comes later than this must show its cause in another way.
_SOON_SECONDS = 5.0
_NEARBY_LINES = 30
_LAST_LINES = 3
_SIGNS = {
    "file": re.compile(r"^PermissionError|Permission denied"),
    "connection": re.compile(
        r"Connect|\bconnection\b|(not|to) connect\b|[Dd]isconnect|Broken ?[Pp]ipe|EOF|UNAVAILABLE|OperationalError"
    ),
    "miss": re.compile(r"\b40[14]\b|not ?found|not.exist", re.IGNORECASE),
}
_FROM_AN_EMPTY_ANSWER = ("KeyError", "IndexError", "TypeError", "AttributeError", "JSONDecodeError", "ValidationError")
_NOT_THERE = re.compile(r"no such file|not exist|nonexistent|not found|can(no|')t open", re.IGNORECASE)
_PATH = re.compile(r"[\w./+@=-]+")
_WRITABLE = "`--writable DIR` lets it really change a folder."


def reconsider(conclusion: Conclusion, ending: Ending, plan: Plan, supervisor: Supervisor) -> Conclusion:
    if ending not in ("exited", "rank-failed", "timeout") or conclusion.outcome not in ("crashed", "timed-out"):
        return conclusion
    journals, tally = supervisor.journals, supervisor.job.withheld
    failure = min(journals.all(Failed), key=lambda each: each.time, default=None)
    # A shell or a native program leaves only its last words.
    last_words = "\n".join((supervisor.job.last_lines or "").split("\n")[-_LAST_LINES:])
    error = f"{failure.exception.rpartition('.')[2]}: {failure.message}" if failure else last_words
    last_step = max((event.time for event in journals.all(StepEnded)), default=0)
    reason = None
    for entry, (first, last) in sorted(tally.times.items(), key=lambda pair: -pair[1][1]):
        if ending == "timeout":
            # It has tried again and again, and taken no step since.
            is_cause = entry.kind == "connection" and tally.counts[entry] > 2 and last > last_step
        else:
            is_recent = last > last_step and (not failure or failure.time - last < _SOON_SECONDS)
            came_first = not failure or first <= failure.time
            is_cause = came_first and _explains(entry, failure, error, plan.root, is_recent=is_recent)
        if is_cause:
            reason = _reason(entry, failure, plan.root, is_probed=bool(journals.by_pid))
            break
    if not reason and ending != "timeout" and (unseen := _unseen_file(error, plan, supervisor)):
        where = f" at {failure.at}" if failure and failure.at else ""
        reason = f"The job cannot go on{where}: only Python sees `{unseen}`, whose writing was redirected. {_WRITABLE}"
    return replace(conclusion, outcome="unsupported", reason=reason) if reason else conclusion


def _explains(entry: Entry, failure: Failed | None, error: str, root: Path, *, is_recent: bool) -> bool:
    if entry.kind == "file":
        # A folder that was to be emptied is still there.
        names = Path(entry.target).parts[-2 if error.startswith("FileExistsError") else -1 :]
        if any(name in word.split("/") for word in _PATH.findall(error) for name in names):
            return True
    if failure and failure.at and entry.line and failure.at.path == entry.path:
        if entry.kind == "request" and failure.at.line == entry.line:
            # A trainer's one line makes many requests, and fails for many reasons.
            return is_recent and error.partition(":")[0] in _FROM_AN_EMPTY_ANSWER
        if entry.kind == "connection" and failure.at.line == entry.line and error.startswith("PermissionError"):
            return True
        if entry.kind != "miss" and _uses_result(root / native(entry.path), entry.line, failure.at.line):
            return True
    if not is_recent:
        return False
    if error.startswith("CalledProcessError"):
        return entry.program is not None and entry.program in error
    return entry.kind in _SIGNS and bool(_SIGNS[entry.kind].search(error))


def _uses_result(file: Path, source: int, failing: int) -> bool:
    """Whether the failing line reads a name that was assigned, directly or not, from the line `source`."""
    if not 0 < failing - source <= _NEARBY_LINES:
        return False
    try:
        tree = ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return False
    derived: set[str] = set()
    statements = (node for node in ast.walk(tree) if isinstance(node, ast.stmt))
    for statement in sorted(statements, key=lambda node: node.lineno):
        parts = [part for part in ast.iter_child_nodes(statement) if isinstance(part, ast.expr | ast.withitem)]
        nodes = [node for part in parts for node in ast.walk(part)]
        names = [node for node in nodes if isinstance(node, ast.Name)]
        lines = {node.lineno for node in nodes if isinstance(node, ast.expr)}
        reads = any(name.id in derived and isinstance(name.ctx, ast.Load) for name in names)
        if failing in lines:
            return reads
        if reads or source in lines:
            derived |= {name.id for name in names if isinstance(name.ctx, ast.Store)}
    return False


def _unseen_file(error: str, plan: Plan, supervisor: Supervisor) -> str | None:
    """A file that the error calls missing, and that the job has written."""
    overlay = Overlay(str(supervisor.scratch.shadow), writable=())
    if _NOT_THERE.search(error) or error.startswith("CalledProcessError"):
        for word in _PATH.findall(error):
            path = os.path.realpath(plan.cwd / native(word.rstrip(".")))
            if overlay.exists(path) and not os.path.lexists(path) and not _has_stand_ins(overlay.for_reading(path)):
                return str(word.rstrip("."))
    return None


def _has_stand_ins(copy: str) -> bool:
    return any(path.lstat().st_mtime == PLANTED_AT for path in (Path(copy), *Path(copy).rglob("*")))


def _reason(entry: Entry, failure: Failed | None, root: Path, *, is_probed: bool) -> str:
    at = f"{entry.path}:{entry.line}" if entry.path else failure and failure.at
    opening, target = "The job cannot go on" + (f" at {at}" if at else ""), shown_target(entry, root)
    if entry.kind == "file":
        denial = f"{opening}: `{entry.program}` may not {entry.action} `{target}`"
        if not is_probed and (entry.program or "").startswith("python"):
            return f"{denial}, as the probe was kept out by `python -I`, `-E`, `-S` or a replaced `PYTHONPATH`."
        return f"{denial}, and what native code and other programs write cannot be redirected. {_WRITABLE}"
    host = re.sub(r"^\w+://([^/]*).*", r"\1", target)
    cause = {
        "request": f"it needs the real answer to `{entry.action} {target}`, which was withheld",
        "miss": f"it did not find `{target}` after its writes to that host were withheld",
    }.get(entry.kind, f"its traffic to `{host}` was withheld, since only HTTP's reads can be told from writes")
    return f"{opening}: {cause}. `--allow-network {host}` lets it send anything there."
