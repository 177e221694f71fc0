"""What a review prints in the CI job's log, and shows there when it cannot comment."""

from msgspec.structs import replace

from auditor.model.audit import Audit
from auditor.report.inert import inert_in_log as harmless
from auditor.report.summary import caveats_of
from auditor.report.wording import count
from auditor.review.plan import Plan
from auditor.review.publishing import Outcome

__all__ = ["harmless", "messages_of", "part_of_the_change", "preview_of", "quoted"]


def quoted(text: str) -> str:
    """The margin keeps a line that starts with `::` from being a workflow command."""
    return "".join(f"| {line}".rstrip() + "\n" for line in harmless(text).rstrip("\n").split("\n"))


def preview_of(plan: Plan) -> str:
    parts = []
    for draft in plan.drafts:
        path, first, last = draft.anchor
        lines = f"{first}-{last}" if first < last else str(last)
        parts.append((f"New comment on {path!r}, line {lines}", draft.body))
    parts += [(f"Edit of comment {revision.comment.id}", revision.body) for revision in plan.revisions]
    if plan.summary:
        parts.append(("Edit of the summary" if plan.summary_comment else "New summary", plan.summary))
    return "\n".join(f"{harmless(title)}:\n{quoted(body)}" for title, body in parts) or "Nothing to post.\n"


def messages_of(outcome: Outcome) -> list[str]:
    messages = [*outcome.warnings, *caveats_of(outcome.audit)]
    if outcome.plan and outcome.change:
        entries = outcome.plan.entries
        found = f"{count(len(entries), 'finding')} in {outcome.change.name}"
        inline = sum(not entry.unplaced for entry in entries)
        placed = f": {inline} inline, {len(entries) - inline} in the summary only"
        messages = [f"{found}{placed if entries and not outcome.obstacle else ''}.", *outcome.plan.notes, *messages]
    return [harmless(" ".join(message.split())) for message in messages]


def part_of_the_change(outcome: Outcome) -> Audit:
    """The audit with only the findings that would have been posted, or all of them if the diff is not known."""
    if outcome.plan is None:
        return outcome.audit
    return replace(outcome.audit, findings=[entry.finding for entry in outcome.plan.entries])
