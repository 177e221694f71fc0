"""What to write so that a change's comments agree with an audit. Nothing here touches the network."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from auditor.model.audit import Audit
from auditor.model.finding import SEVERITY_ORDER, Finding
from auditor.report.chain import sources_of
from auditor.report.summary import failures_of, gaps_of
from auditor.report.wording import count
from auditor.review import bodies
from auditor.review.bodies import Entry
from auditor.review.fixed import doubt_about, marker_of
from auditor.review.hosts import Anchor, Change, Comment, Draft
from auditor.review.markers import SUMMARY_MARKER, Marker, marked, unmarked
from auditor.review.placing import anchor_of, is_touched, may_follow_from_a_removal, shares_a_file, suggestion_of

# Counted over all runs, or a second run would post what the first held back.
MOST_OPEN_COMMENTS = 30
LONGEST_QUOTE = 300


class Revision(NamedTuple):
    comment: Comment
    body: str
    # None leaves the thread as it is.
    resolved: bool | None


@dataclass
class Plan:
    entries: list[Entry] = field(default_factory=list)
    drafts: list[Draft] = field(default_factory=list)
    revisions: list[Revision] = field(default_factory=list)
    # The summary's new text, if it needs one, and the comment that holds the old.
    summary: str | None = None
    summary_comment: Comment | None = None
    notes: list[str] = field(default_factory=list)


class _Posted(NamedTuple):
    comment: Comment
    marker: Marker
    text: str
    # Its finding has got another fingerprint, which the marker must learn.
    renamed: bool = False


class Planner:
    """`misaligned` says why the audit's line numbers are not those of the change, if they are not."""

    def __init__(
        self, audit: Audit, change: Change, suggestion_tag: Callable[[Anchor], str | None], misaligned: str | None
    ) -> None:
        self._audit = audit
        self._change = change
        self._diff = change.diff
        self._suggestion_tag = suggestion_tag
        self._misaligned = misaligned
        self._sources = {} if misaligned else sources_of(audit)

    def plan(self, comments: list[Comment], refused: Collection[str] = ()) -> Plan:
        """`refused` holds the fingerprints that the host would not take inline."""
        posted = [_Posted(one, *parts) for one in comments if one.inline and (parts := unmarked(one.body))]
        posted = self._following_edits(posted)
        plan = Plan(notes=[self._misaligned] if self._misaligned else [])
        fixed = self._revise(posted, plan)
        commented = {one.marker.fingerprint for one in posted}
        room = MOST_OPEN_COMMENTS - len(commented - fixed)
        undecided = []
        for finding in sorted(self._audit.findings, key=lambda finding: SEVERITY_ORDER.index(finding.severity)):
            if finding.fingerprint in commented:
                plan.entries.append(Entry(finding))
            elif self._is_part_of_the_change(finding):
                plan.entries.append(self._place(finding, plan, room, finding.fingerprint in refused))
            elif may_follow_from_a_removal(finding, self._diff):
                undecided.append(f"`{finding.rule}` at `{finding.path}:{finding.line}`")
        if undecided:
            plan.notes.append(
                f"The change removes code that {count(len(undecided), 'finding')} may depend on, and only an audit "
                f"made with `--diff` tells what is new: {', '.join(undecided)}."
            )

        summaries = (one for one in comments if not one.inline and one.body.startswith(SUMMARY_MARKER))
        plan.summary_comment = old = next(summaries, None)
        unused = [
            at
            for at in self._audit.unused_suppressions
            if self._audit.compared_with is not None or self._diff.of(at.path).edited(at.line, at.end_line)
        ]
        if old or plan.entries or posted or unused or undecided or self._left_part_of_the_change_unread():
            text = bodies.summary_text(
                self._audit,
                plan.entries,
                self._sources,
                files_url=self._change.files_url,
                fixed=len(fixed),
                notes=plan.notes,
                unused=unused,
            )
            plan.summary = None if old and old.body.split() == text.split() else text
        return plan

    def _following_edits(self, posted: list[_Posted]) -> list[_Posted]:
        """A fault whose line was only added to, or whose function was renamed, keeps its comment."""
        current = {*self._still_there(), *(finding.fingerprint for finding in self._audit.findings)}
        commented = {one.marker.fingerprint for one in posted}
        waiting = [finding for finding in self._audit.findings if finding.fingerprint not in commented]
        followed = []
        for one in posted:
            is_orphan = not one.marker.fixed and one.marker.fingerprint not in current
            heir = next((new for new in waiting if is_orphan and self._is_edit_of(one.marker, new)), None)
            if heir:
                waiting.remove(heir)
                one = one._replace(marker=replace(one.marker, fingerprint=heir.fingerprint), renamed=True)
            followed.append(one)
        return followed

    def _still_there(self) -> set[str | None]:
        """The faults that are not fixed although no finding has their fingerprint."""
        return {*self._audit.known, *(one.fingerprint for finding in self._audit.findings for one in finding.repeats)}

    def _is_edit_of(self, marker: Marker, finding: Finding) -> bool:
        old, new = (set(re.findall(r"\w+", text)) for text in (marker.quoted, self._quoted(finding)))
        in_place = (marker.rule, marker.paths[:1]) == (finding.rule, (finding.path,))
        return in_place and bool(old and new) and (old <= new or new <= old)

    def _is_stale(self, marker: Marker, finding: Finding) -> bool:
        """Its suggestion would undo the author's edit, or its text names a file that is gone."""
        quoted = self._quoted(finding)
        return bool(marker.quoted and quoted) and (marker.quoted, marker.paths[:1]) != (quoted, (finding.path,))

    def _quoted(self, finding: Finding) -> str:
        source = self._sources.get(finding.path, {})
        numbers = range(finding.line, min(finding.end_line, finding.line + LONGEST_QUOTE) + 1)
        return "\n".join(source[number] for number in numbers if number in source)[:LONGEST_QUOTE]

    def _revise(self, posted: list[_Posted], plan: Plan) -> set[str]:
        """Returns the fingerprints of the comments that will then stand as fixed."""
        findings = {finding.fingerprint: finding for finding in self._audit.findings}
        fixed, still_there = set(), self._still_there()
        for comment, marker, text, renamed in posted:
            if finding := findings.get(marker.fingerprint):
                if (
                    marker.fixed
                    or renamed
                    or self._is_stale(marker, finding)
                    or finding.verdict not in (None, marker.verdict)
                ):
                    # No suggestion: the comment may no longer sit on the lines that it would replace.
                    body = self._body(finding)
                    plan.revisions.append(Revision(comment, body, False if marker.fixed else None))
            elif marker.fixed:
                fixed.add(marker.fingerprint)
            elif marker.fingerprint not in still_there:
                doubt = doubt_about(marker, self._audit, self._diff)
                if doubt or self._misaligned:
                    why = doubt or "the audit is not of the change's head"
                    plan.notes.append(f"An earlier comment on `{marker.rule}` is not marked fixed: {why}.")
                else:
                    fixed.add(marker.fingerprint)
                    body = marked(replace(marker, fixed=True), bodies.fixed_text(text, self._audit))
                    plan.revisions.append(Revision(comment, body, True))
        return fixed

    def _is_part_of_the_change(self, finding: Finding) -> bool:
        if self._audit.compared_with is not None or not finding.path:
            return True
        return shares_a_file(finding, self._diff) if self._misaligned else is_touched(finding, self._diff)

    def _place(self, finding: Finding, plan: Plan, room: int, refused: bool) -> Entry:
        if self._misaligned:
            return Entry(finding, "its line numbers may not be those of the change")
        if refused:
            return Entry(finding, "the host refused it")
        if len(plan.drafts) >= room:
            return Entry(finding, f"{MOST_OPEN_COMMENTS} are open already")
        if not (draft := self._draft(finding)):
            withheld = finding.path and self._diff.of(finding.path).patch is None
            return Entry(finding, "the host gave no diff for its file" if withheld else "it is outside the diff")
        plan.drafts.append(draft)
        return Entry(finding)

    def _draft(self, finding: Finding) -> Draft | None:
        if fix := suggestion_of(finding, self._sources, self._diff):
            lines = Anchor(fix.path, fix.first, fix.last)
            if block := bodies.suggestion_block(fix.new, self._suggestion_tag(lines)):
                return Draft(finding.fingerprint, lines, self._body(finding, block))
        anchor = anchor_of(finding, self._diff)
        return Draft(finding.fingerprint, anchor, self._body(finding)) if anchor else None

    def _body(self, finding: Finding, suggestion: str = "") -> str:
        text = bodies.comment_text(finding, self._sources, suggestion)
        return marked(marker_of(finding, self._quoted(finding), self._audit, self._diff), text)

    def _left_part_of_the_change_unread(self) -> bool:
        """Silence would then pass for a clean review."""
        gaps = "\n".join(gaps_of(self._audit))
        skipped = tuple(f"{skipped.path}/" for skipped in self._audit.files.skipped)
        unread = any(f"{path}/".startswith(skipped) or path in gaps for path in self._diff.files)
        return unread or (self._audit.command != "scan" and bool(failures_of(self._audit)))
