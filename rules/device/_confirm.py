"""A dry run's verdict on the findings whose harm is a stray context."""

from collections.abc import Sequence

from auditor.rule import Context, Evidence, Finding, GpuRecording, Judgement, Opening, RankPlacement, Recording

from .._wording import numbered
from ._causes import is_probing
from ._strays import evidence_of


def confirm_stray(
    finding: Finding,
    recording: Recording,
    *,
    on_any_gpu: bool = False,
    at_an_argument: bool = False,
    by_any_call: bool = False,
) -> Judgement:
    """For a line that puts CUDA work on a GPU that is not the rank's own.

    `on_any_gpu`: the line can name any GPU, where work without an index lands on the default one.
    `at_an_argument`: the finding may stand far from the calls that act on it, which are its witnesses.
    `by_any_call`: the fault may be that no device is ever selected, and then the first call opens the context.
    """
    gpu = recording.gpu
    if gpu is None or not gpu.has_neighbours:
        return _too_small(recording)
    ran = _ranks_that_ran(finding, recording, at_an_argument=at_an_argument)
    traced = [stray for stray in gpu.strays if _opened_by(finding, stray)]
    # A run knows the values that the scan did not.
    is_settled_by_a_run = "unknown-value" in finding.doubts and "uncalled" not in finding.doubts
    if not traced and finding.severity == "note" and not is_settled_by_a_run:
        return Judgement.not_exercised(
            "No stray context was traced to this line. Its harm depends on other callers or other cards, which one run "
            "cannot rule out."
        )
    reachable = [stray for stray in gpu.strays if stray.rank in ran and (on_any_gpu or _on_default(stray, gpu))]
    fitting = [stray for stray in reachable if stray.opening is None or (by_any_call and _never_left(stray, gpu))]
    if blamed := traced + [stray for stray in fitting if stray not in traced]:
        return _confirmed(finding, blamed, gpu)
    # A simulation sees every call that touches a GPU, so there one stray cannot hide another.
    if reachable and not gpu.simulated:
        return _masked(reachable)
    # On a rank whose own GPU is the default one, the faulty line and its fix do the same.
    exposed = [rank for rank in gpu.placements if rank.rank in ran and rank.own_device != rank.default_device]
    if ran and not exposed:
        return Judgement.not_exercised(
            f"This line ran only on {numbered('rank', ran)}, where the default GPU is the right one."
        )
    return _nothing_seen(exposed, recording, gpu)


def confirm_probing(finding: Finding, recording: Recording) -> Judgement:
    """For a line that tries out every GPU, and so leaves a context on each."""
    gpu = recording.gpu
    if gpu is None or not gpu.has_neighbours:
        return _too_small(recording)
    ran = _ranks_that_ran(finding, recording, at_an_argument=True)
    traced = [stray for stray in gpu.strays if _opened_by(finding, stray) or any(map(is_probing, stray.uses))]
    untraced = [stray for stray in gpu.strays if stray.rank in ran and stray.opening is None]
    # Strays on the default GPU alone are another fault's shape.
    if traced or any(not _on_default(stray, gpu) for stray in untraced):
        return _confirmed(finding, traced + untraced, gpu)
    others = [stray for stray in gpu.strays if stray.rank in ran and not gpu.simulated]
    clean = [rank for rank in gpu.placements if rank.rank in ran - {stray.rank for stray in others}]
    return _masked(others) if others and not clean else _nothing_seen(clean, recording, gpu)


def explains(confirmed: Finding, stray: Context) -> bool:
    """Whether the finding was confirmed by this stray's opening, and not only by a later use of it."""
    is_blamed = any((seen.rank, seen.device) == (stray.rank, stray.device) for seen in confirmed.evidence)
    traced = _opened_by(confirmed, stray)
    return is_blamed and (traced == stray.opening or (traced is None and stray.role == "rank"))


def is_covered(use: Opening, findings: Sequence[Finding]) -> bool:
    return any(finding.covers(at.path, at.line) for finding in findings for at in use.user_frames)


def stays_on(stray: Context, gpu: GpuRecording) -> bool:
    """A rank that never leaves the stray's GPU does all its work there, for the one reason."""
    placement = gpu.placement_of(stray)
    return placement is not None and placement.selected_device == stray.device


def _ranks_that_ran(finding: Finding, recording: Recording, *, at_an_argument: bool) -> set[int]:
    calls = finding.witnesses if at_an_argument else []
    return {rank for at in calls or [finding.location] for rank in recording.executed(at)}


def _opened_by(finding: Finding, stray: Context) -> Opening | None:
    return next((use for use in stray.uses if is_covered(use, [finding])), None)


def _on_default(stray: Context, gpu: GpuRecording) -> bool:
    placement = gpu.placement_of(stray)
    return placement is not None and stray.device == placement.default_device


def _never_left(stray: Context, gpu: GpuRecording) -> bool:
    """Whether the main thread opened it, on the GPU that is still the rank's current one."""
    return stays_on(stray, gpu) and stray.opening is not None and stray.opening.main_thread


def _confirmed(finding: Finding, strays: Sequence[Context], gpu: GpuRecording) -> Judgement:
    evidence = [evidence_of(stray, gpu, _opened_by(finding, stray)) for stray in strays]
    if untraced := [stray.rank for stray in strays if stray.opening is None]:
        ranks = numbered("rank", untraced)
        evidence.append(Evidence(f"This line ran on {ranks}; the call that opened the context was not seen."))
    return Judgement("confirmed", evidence)


def _masked(strays: Sequence[Context]) -> Judgement:
    reason = (
        f"This line ran, but the stray context of {numbered('rank', (stray.rank for stray in strays))} was not traced "
        "to it. A process opens only one context on a GPU: fix that stray, then run again."
    )
    return Judgement("not-exercised", [Evidence(reason)])


def _nothing_seen(exposed: Sequence[RankPlacement], recording: Recording, gpu: GpuRecording) -> Judgement:
    """`exposed` are the ranks that ran the line and on which it could have done harm."""
    if not exposed:
        return Judgement.line_not_run(recording)
    if not recording.completed:
        reason = "This line ran, but the run did not complete, so a stray context could have gone unseen."
        if gpu.exclusive:
            reason += f" On {numbered('GPU', gpu.exclusive)}, in exclusive mode, it would have failed to open."
        return Judgement.not_exercised(reason)
    if unwatched := next((rank for rank in exposed if rank.unwatched), None):
        return Judgement.not_exercised(
            f"A stray context of rank {unwatched.rank} could have gone unseen: {unwatched.unwatched}."
        )
    evidence = []
    for rank in exposed:
        devices = [context.device for context in gpu.contexts if context.pid == rank.pid]
        text = f"Rank {rank.rank} (PID {rank.pid}) ran this line and holds memory on {numbered('GPU', devices)} only."
        if gpu.simulated:
            text = f"Rank {rank.rank} (PID {rank.pid}) ran this line, which touched no GPU but its own."
        evidence.append(Evidence(text, rank=rank.rank, device=rank.own_device))
    return Judgement("not-reproduced", evidence)


def _too_small(recording: Recording) -> Judgement:
    if recording.gpu is None:
        return Judgement.not_exercised(
            "The job ran on the CPU, which cannot show a stray context. That takes two GPUs."
        )
    if recording.nodes > 1 and len(recording.ranks) == recording.nodes:
        return Judgement.not_exercised(
            f"Each node had one rank, and a stray context takes two. Run with `--nodes {recording.nodes} --devices "
            f"{2 * recording.nodes}`."
        )
    if not recording.completed:
        return Judgement.not_exercised("The run ended before a second rank started.")
    return Judgement.not_exercised("Only one rank ran, and a stray context takes two. Run with `--devices 2`.")
