"""A finding's doubts in words."""

from auditor.model.finding import Doubt, Finding

WORDS: dict[Doubt, str] = {
    "uncalled": "no job that the scan followed uses this",
    "not-launched": "no launch command of the project leads here",
    "one-process": "nothing shows that several ranks run this",
    "guessed": "it rests on a guess from a name",
    "unfollowed": "code that the scan did not follow may prevent it",
    "unknown-value": "it depends on a value that the scan cannot know",
    "may-be-meant": "the code may mean to do this",
    "needs-a-run": "only a dry run can show that it does harm",
    "unproven": "such warnings were mostly not worth fixing on other code, so it is a note until a run confirms it",
    "ranks-implied": "the script is written for several ranks, but no command that starts them was found",
    "caller-implied": "it is training code, but the scan did not find the job that runs it",
    "conditional": "it happens only under some conditions",
}


def doubts_of(finding: Finding) -> str:
    return "; ".join(WORDS[doubt] for doubt in finding.doubts)


def confidence_of(finding: Finding) -> str:
    return f"{finding.confidence}: {doubts_of(finding)}" if finding.doubts else finding.confidence
