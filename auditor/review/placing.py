"""Where in a diff a finding belongs."""

from auditor.model.finding import Finding, Location, Related
from auditor.model.patches import LineChange
from auditor.report.chain import Sources
from auditor.report.inert import inert
from auditor.report.patch import changes_to_offer
from auditor.review.hosts import Anchor
from auditor.review.hunks import Diff


def is_touched(finding: Finding, diff: Diff) -> bool:
    """Whether the change edits a line of the finding or its chain, or may: a withheld patch could hold anything."""
    return any(
        diff.of(at.path).patch is None or diff.of(at.path).edited(at.line, at.end_line) for at in _places(finding)
    )


def shares_a_file(finding: Finding, diff: Diff) -> bool:
    return any(diff.of(at.path).patch != "" for at in _places(finding))


def may_follow_from_a_removal(finding: Finding, diff: Diff) -> bool:
    """What a change takes away is in no chain of evidence: a deleted `set_device`, for one."""
    return any(diff.of(at.path).removes_code for at in _places(finding))


def anchor_of(finding: Finding, diff: Diff) -> Anchor | None:
    """Its own line, else an edited line of its chain, else any line of its chain that the diff shows."""
    own = diff.of(finding.path)
    lines = own.edited(finding.line, finding.end_line) or own.shown(finding.line, finding.end_line)
    candidates = [(finding.path, line) for line in lines]
    # The end of a chain is nearest to the fault.
    chain = [*reversed(finding.chain), *finding.repeats]
    candidates += [(at.path, line) for at in chain for line in diff.of(at.path).edited(at.line, at.end_line)]
    candidates += [(at.path, at.line) for at in chain if at.line in diff.of(at.path).lines]
    return next((Anchor(path, line, line) for path, line in candidates), None)


def suggestion_of(finding: Finding, sources: Sources, diff: Diff) -> LineChange | None:
    """The whole fix, if it is one range within a hunk and can be shown exactly as it would be applied."""
    changes = changes_to_offer(finding.patch, sources)
    if not changes or len(changes) > 1:
        return None
    change = changes[0]
    if diff.of(change.path).text_of(change.first, change.last) != change.old:
        return None
    # A suggestion cannot be escaped, and a block of one empty line reads as a deletion.
    active = any(inert(line) != line or "```" in line or line.lstrip().startswith("/") for line in change.new)
    return None if active or change.new == [""] else change


def _places(finding: Finding) -> list[Location | Related]:
    places: list[Location | Related] = [finding.location, *finding.related]
    return [at for at in places if at.path]
