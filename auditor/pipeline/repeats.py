"""Makes one finding of those that one fix mends. This comes last: comments, baselines, runs and fixes go by place."""

from collections.abc import Hashable, Iterator, Sequence

from msgspec.structs import replace

from auditor.model.finding import Finding, Related
from auditor.pipeline.fingerprints import Sites

# A saved audit with a much longer list would be refused.
MOST_PLACES = 1000


def merged(findings: Sequence[Finding], sites: Sites) -> list[Finding]:
    """The first of each group stands for it, so `findings` must have the most severe first."""
    group_of = list(range(len(findings)))

    def first_of(index: int) -> int:
        while group_of[index] != index:
            index = group_of[index]
        return index

    first_with: dict[Hashable, int] = {}
    for index, finding in enumerate(findings):
        for key in _fixes_of(finding, sites):
            other = first_with.setdefault((finding.rule, finding.verdict, finding.job, key), index)
            if key == finding.cause or findings[other].path != finding.path:
                earlier, later = sorted((first_of(other), first_of(index)))
                group_of[later] = earlier
    groups: dict[int, list[Finding]] = {}
    for index, finding in enumerate(findings):
        groups.setdefault(first_of(index), []).append(finding)
    parts = (group[at : at + MOST_PLACES] for group in groups.values() for at in range(0, len(group), MOST_PLACES))
    return [_as_one(first, further) for first, *further in parts]


def _fixes_of(finding: Finding, sites: Sites) -> Iterator[Hashable]:
    """Its cause, and its code, of which other files may have a copy."""
    if finding.cause:
        yield finding.cause
    if finding.path:
        site = sites.of(finding)
        yield site.scope, site.code, finding.subject, finding.severity


def _as_one(first: Finding, further: list[Finding]) -> Finding:
    places = [replace(Related.at(one.location, _label(one, first)), fingerprint=one.fingerprint) for one in further]
    evidence = dict.fromkeys(each for one in (first, *further) for each in one.evidence)
    return replace(first, related=[*first.related, *places], evidence=list(evidence)) if further else first


def _label(further: Finding, first: Finding) -> str:
    return "the same fault is here too" if further.message == first.message else f"also: {further.message}"
