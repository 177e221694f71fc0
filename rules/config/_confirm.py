"""Verdicts on config findings, from the frameworks' own refusals and from the config that DeepSpeed parsed."""

import re
from collections.abc import Callable, Sequence
from typing import TypeVar

from auditor.rule import Evidence, Finding, Judgement, Recording, Sighting

S = TypeVar("S", bound=Sighting)

LONGEST_QUOTE = 240


class ConfigRefused(Sighting, frozen=True):
    """A framework or a parser raised while it read a config."""

    exception: str
    message: str


class ConfigParsed(Sighting, frozen=True):
    """DeepSpeed accepted a config."""

    # Each value as text, by its dotted name. A block's is empty.
    given: dict[str, str]
    stage: int
    fp16: bool
    bf16: bool
    offload_param: str
    offload_optimizer: str
    ranks: int

    @property
    def precision(self) -> str:
        return "fp16" if self.fp16 else "bf16" if self.bf16 else "fp32"


def last_key(finding: Finding) -> str:
    """As a pattern."""
    return re.escape((finding.subject or "").rpartition(".")[2])


def judge(
    finding: Finding,
    recording: Recording,
    refusal: str | None,
    shows: Callable[[ConfigParsed], str | None] = lambda parsed: None,
) -> Judgement:
    """`refusal` matches the error that confirms it. `shows` says how an accepted config does, if it does."""
    refusals, accepted = recording.sightings(ConfigRefused), recording.sightings(ConfigParsed)
    # Accelerate and the Trainer start the engine far from the line that read the config.
    if any(seen.is_under(finding) for seen in (*refusals, *accepted)):
        refusals, accepted = _under(finding, refusals), _under(finding, accepted)
    for refused in refusals:
        if refusal and re.search(refusal, f"{refused.exception}: {refused.message}", re.DOTALL):
            quote = " ".join(refused.message.split())
            quote = quote if len(quote) <= LONGEST_QUOTE else f"{quote[:LONGEST_QUOTE]}..."
            return Judgement("confirmed", [Evidence(f"It raised `{refused.exception}`: {quote}", rank=refused.rank)])
    for parsed in accepted:
        if text := shows(parsed):
            return Judgement("confirmed", [Evidence(text, rank=parsed.rank)])
    if refusals:
        return Judgement.not_exercised(f"The config was refused for another reason: `{refusals[0].exception}`.")
    if accepted:
        parsed = accepted[-1]
        text = f"DeepSpeed accepted a config without this fault: stage {parsed.stage}, {parsed.precision}"
        return Judgement("not-reproduced", [Evidence(f"{text}, world size {parsed.ranks}.", rank=parsed.rank)])
    return Judgement.not_exercised("The run gave DeepSpeed no config, and nothing refused one.")


def _under(finding: Finding, sightings: Sequence[S]) -> list[S]:
    return [seen for seen in sightings if seen.is_under(finding)]
