"""What every format says about estimates."""

from collections.abc import Callable, Sequence

from auditor.model.estimate import Answer, Estimate, Kind, Owner, Peak, Phase
from auditor.model.units import GIB, format_bytes
from auditor.report.wording import count, listing

ANSWERS: dict[Answer | None, str] = {
    "fits": "fits",
    "tight": "tight",
    "does-not-fit": "does not fit",
    None: "not estimated",
}
TONES: dict[Answer | None, str] = {"fits": "clean", "tight": "warning", "does-not-fit": "error", None: "incomplete"}
KIND_NAMES: dict[Kind, str] = {
    "parameters": "parameters",
    "gathered": "gathered parameters",
    "gradients": "gradients",
    "optimizer": "optimizer state",
    "activations": "activations",
    "buffers": "buffers",
}
COLUMNS = ("allocated", "reserved", "with the context")
_PHASES: dict[Phase, str] = {
    "set-up": "the set-up",
    "forward": "the forward pass",
    "backward": "the backward pass",
    "optimizer": "the optimizer's update",
    "evaluation": "a forward pass without gradients",
}


def sizes_for(estimates: Sequence[Estimate]) -> Callable[[int], str]:
    """Figures that stand side by side get one unit, unless it would round them to nothing."""
    largest = max((each.peak.reserved_bytes for each in estimates if each.peak), default=0)
    return lambda size: format_bytes(size) if largest < 10 * GIB or size < GIB / 10 else f"{size / GIB:,.1f} GiB"


def card_of(estimate: Estimate) -> str:
    capacity = format_bytes(estimate.capacity_bytes)
    return estimate.gpu if capacity in estimate.gpu else f"{estimate.gpu} ({capacity})"


def name_of(estimate: Estimate) -> str:
    return count(estimate.devices, "GPU") + (f", with `{estimate.fixes}` fixed" if estimate.fixes else "")


def figures_of(estimate: Estimate, size: Callable[[int], str]) -> list[str]:
    """One for each of `COLUMNS`."""
    if (peak := estimate.peak) is None:
        return ["-"] * len(COLUMNS)
    least, most = (size(peak.reserved_bytes + context) for context in estimate.context_bytes)
    number, _, unit = least.partition(" ")
    return [size(peak.allocated_bytes), size(peak.reserved_bytes), f"{number if unit in most else least} to {most}"]


def moment_of(peak: Peak) -> str:
    return _PHASES[peak.phase] + ("" if peak.phase == "set-up" else f" of step {peak.step}")


def place_of(owner: Owner) -> str:
    return f"{owner.path}:{owner.line}" if owner.path else "no line of the project"


def conclusion_of(estimates: Sequence[Estimate]) -> str:
    """The plain answer, as sentences. Empty if nothing was estimated."""
    sentences = []
    for fixes in dict.fromkeys(each.fixes for each in estimates):
        answered = [each for each in estimates if each.fixes == fixes and each.answer]
        clauses = []
        for answer in dict.fromkeys(each.answer for each in answered):
            counts = [str(each.devices) for each in answered if each.answer == answer]
            verb = "is tight" if answer == "tight" else ANSWERS[answer]
            clauses.append(f"{verb} on {listing(counts)} {'GPU' if counts == ['1'] else 'GPUs'}")
        if clauses:
            sentences.append(f"{f'With `{fixes}` fixed, it' if fixes else 'The job'} {listing(clauses)}.")
    return " ".join(sentences)


def doubts_of(estimates: Sequence[Estimate]) -> list[str]:
    return list(dict.fromkeys(doubt for each in estimates for doubt in each.doubts))


def failures_of(estimates: Sequence[Estimate]) -> list[str]:
    return [f"{name_of(each)}: {each.failure}" for each in estimates if each.failure]
