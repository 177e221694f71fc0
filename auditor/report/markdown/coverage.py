"""What a summary says beside its findings: what the audit left out, and the comments that silence nothing."""

from auditor.model.audit import Audit
from auditor.model.finding import Related
from auditor.report.markdown.findings import bullets, place, sentence
from auditor.report.markdown.inert import prose
from auditor.report.summary import caveats_of, omissions_of
from auditor.report.wording import shortened


def coverage_blocks(audit: Audit, unused: list[Related], *, longest: int) -> list[str]:
    """`longest` is the most characters of one item."""
    blocks = []
    if caveats := caveats_of(audit):
        omissions = [prose(shortened(omission.text, longest)) for omission in omissions_of(audit)]
        blocks += [f"**Incomplete.** {prose(' '.join(caveats))}", bullets(omissions)]
    if unused:
        comments = [f"{place(at.path, at.line)} {sentence(shortened(at.message, longest))}" for at in unused]
        blocks += ["**Unused suppressions:**", bullets(comments)]
    return blocks
