"""What the findings of the config rules share."""

from collections.abc import Mapping

from auditor.rule import Condition, Event, Fault, Location, Patch, Related, Timeline, doubt
from auditor.rule.configs import DeepSpeedConfigured, Flaw, Setting, TrainerStarted

from .._paths import is_in_a_test_folder

AT_START = "at start, after the wait in the queue."

_READS = {
    "deepspeed": "`deepspeed.initialize` gets the config as it is",
    "lightning": "Lightning hands the config to DeepSpeed here",
    "fabric": "Fabric hands the config to DeepSpeed here",
    "transformers": "`TrainingArguments` reads the config here",
    "accelerate": "Accelerate reads the config here",
    "loader": "`HfDeepSpeedConfig` passes the config on as it is",
}


def says(setting: Setting, name: str | None = None) -> Related:
    verb = "defaults to" if setting.origin == "default" else "is"
    return Related.at(setting.at, f"`{name or setting.name}` {verb} {setting.shown}")


def conditions(timeline: Timeline, when: Condition, event: Event) -> list[str]:
    """That a flag is given goes without saying beside its value."""
    clauses = timeline.conditions(when, event)
    valued = {clause.partition(" is `")[0] for clause in clauses if " is `" in clause}
    return [clause for clause in clauses if clause.removesuffix(" is given") not in valued]


def fault(
    timeline: Timeline,
    flaw: Flaw,
    message: str,
    cost: str,
    *links: Related,
    fix: str | None = None,
    at: Location | None = None,
    cause: Location | None = None,
    by_version: str | None = None,
    patch: Patch | None = None,
    figures: Mapping[str, int] | None = None,
) -> Fault:
    """`by_version` is the package whose release it depends on."""
    use, is_read = flaw.use, flaw.reader != "unknown"
    chain = list(links)
    if isinstance(use, DeepSpeedConfigured) and use.named_at and use.named_at.path != flaw.setting.at.path:
        chain.append(Related.at(use.named_at, "names the config"))
    if is_read:
        chain.append(Related.at(use.at, _READS[flaw.reader]))
    starts = [event.at for event in timeline.of(TrainerStarted)] if flaw.reader == "transformers" else []
    # A test's config may be wrong on purpose.
    is_a_test = not is_read and is_in_a_test_folder(flaw.setting.at.path)
    return Fault(
        at=at or flaw.setting.at,
        harm=flaw.harm,
        doubts=flaw.doubts(timeline) | doubt("may-be-meant", is_a_test),
        message=message,
        cost=cost,
        fix=fix,
        chain=chain,
        conditions=conditions(timeline, flaw.when, use) + ([timeline.version_clause(by_version)] if by_version else []),
        subject=flaw.setting.name or None,
        witnesses=[use.at, *starts] if is_read else [],
        patch=patch,
        cause=cause,
        figures=figures,
    )
