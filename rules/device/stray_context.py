"""A CUDA context that a run saw on the wrong GPU, and that no other finding explains."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from auditor.rule import (
    Context,
    Fault,
    Finding,
    GpuRecording,
    Invariant,
    Location,
    Opening,
    Recording,
    Rule,
    Tested,
    doubt,
)

from .._wording import counted, numbered
from ._causes import CAUSES
from ._confirm import explains, is_covered, stays_on
from ._strays import chain_to, cost_of, doubts_about, evidence_of, library_frame, location_of

_DEFAULT_DEVICE_FIX = (
    "Strays on one GPU mean CUDA work before the rank's device is selected, a `torch.load` without `map_location`, or "
    "a thread that never selects a device."
)
_PROBING_FIX = (
    "Strays on several GPUs mean that each rank tries them all: `auto_select_gpus`, `find_usable_cuda_devices`, "
    '`device_map="auto"` or a loop over the devices.'
)
_MAY_OUTLAST = "Another finding explains the context there. Unless this line has the same cause, the context will stay."
_MOST_USES = 4


def observe(recording: Recording, findings: list[Finding]) -> Iterator[Fault]:
    gpu = recording.gpu
    if gpu is None:
        return
    confirmed = [finding for finding in findings if finding.verdict == "confirmed"]
    by_cause: defaultdict[tuple[int, Location, bool], list[Context]] = defaultdict(list)
    for stray in gpu.strays:
        for is_whole, cause in _unexplained(stray, confirmed, gpu):
            by_cause[stray.job, location_of(cause.opening, recording), is_whole].append(cause)
    for (_, at, is_whole), strays in by_cause.items():
        strays.sort(key=lambda stray: (stray.rank is None, stray.rank or 0, stray.pid, stray.device))
        opening = next((stray.opening for stray in strays if stray.opening), None)
        devices = numbered("GPU", (stray.device for stray in strays))
        yield Fault(
            at=at,
            harm="real",
            doubts=doubts_about(strays, gpu) | doubt("unknown-value", not is_whole),
            message=_message(strays, devices) if is_whole else f"This line also puts tensors on {devices}",
            cost=cost_of(strays, gpu) if is_whole else _MAY_OUTLAST,
            fix=_fix(strays, opening, watched=bool(recording.by_rank)),
            chain=chain_to(opening) if opening else (),
            # With a line to name the fault, the GPU's number would only tie the fingerprint to one machine.
            subject=None if at.path else devices,
            evidence=[evidence_of(stray, gpu, use) for stray in strays for use in stray.uses[:_MOST_USES] or [None]],
        )


def _unexplained(stray: Context, confirmed: list[Finding], gpu: GpuRecording) -> Iterator[tuple[bool, Context]]:
    """The stray as a whole (True), or else each further line that puts tensors there and may be a fault of its own."""
    placing = [use for use in stray.later_uses if use.placed_bytes and not is_covered(use, confirmed)]
    if not any(explains(finding, stray) for finding in confirmed):
        yield True, stray.opened_by(stray.opening, *placing)
        return
    if not stays_on(stray, gpu):
        yield from ((False, stray.opened_by(use)) for use in placing)


def _message(strays: Sequence[Context], devices: str) -> str:
    subject = "1 stray CUDA context" if len(strays) == 1 else f"{len(strays)} stray CUDA contexts"
    return f"{subject} on {devices}"


def _fix(strays: Sequence[Context], opening: Opening | None, *, watched: bool) -> str:
    on_one_gpu = len({stray.device for stray in strays}) == 1
    if opening and not opening.main_thread and on_one_gpu:
        advice = "A new thread starts on the first visible GPU: call `torch.cuda.set_device` at the top of the thread."
        if library_frame(opening):
            advice += " If the library gives no way to, upgrade it or show each rank only its own GPU."
        return advice
    shape = _DEFAULT_DEVICE_FIX if on_one_gpu else _PROBING_FIX
    if opening:
        return f"Select the rank's device before this call, or name that device in it. {shape}"
    return shape if watched else f"{shape} `audit scan` and `audit dryrun` on the job's script look for the line."


def _test(recording: Recording) -> Tested:
    gpu = recording.gpu
    if gpu is None or not gpu.contexts:
        return Tested.not_exercised("the job used no GPU")
    if gpu.strays:
        return Tested("failed", _message(gpu.strays, numbered("GPU", (stray.device for stray in gpu.strays))))
    if not recording.completed:
        return Tested.not_exercised("the run did not complete")
    if not gpu.has_neighbours:
        return Tested.not_exercised("the job has one rank" + " on each node" * (recording.nodes > 1))
    if unwatched := next((rank for rank in gpu.placements if rank.unwatched), None):
        return Tested.not_exercised(f"a context of rank {unwatched.rank} could have gone unseen: {unwatched.unwatched}")
    return Tested.held(f"none of {counted(len(gpu.placements), 'rank')} had a context on another's GPU")


RULE = Rule(
    id="stray-context",
    family="device",
    summary="A process holds a CUDA context on a GPU that is not its own",
    explanation="""
        A process that touches a GPU opens a CUDA context there, and keeps it until it exits. A context takes from a few
        hundred MiB to about 1 GiB before it holds any tensor. When every rank touches the first GPU, that GPU runs out
        of memory before the others do. On GPUs in exclusive mode the job fails with "busy or unavailable".

        The call may be in an installed library, where a scan cannot see it. Some releases of torch have left such
        contexts themselves, so this finding does not prove that the script is at fault.
    """,
    silent="""
        A job with one rank. A rank that keeps part of its model on a GPU that no other rank uses. A stray that another
        rule's finding explains: it is that finding's evidence.
    """,
    fix="""
        Select the rank's device before any other CUDA work, and again in each new thread. Where a library allows
        neither, show each rank only its own GPU with `CUDA_VISIBLE_DEVICES`.
    """,
    bad="""
        torch.cuda.set_device(local_rank)
        threading.Thread(target=library.prefetch).start()  # a new thread starts on GPU 0
    """,
    good="""
        def prefetch():
            torch.cuda.set_device(local_rank)
            library.prefetch()

        torch.cuda.set_device(local_rank)
        threading.Thread(target=prefetch).start()
    """,
    confirmation="""
        Only a run raises it. A dry run on two or more real GPUs reads the driver's process lists and notes the call
        during which each context appears. On virtual GPUs it sees each call that would open one; a context with no
        tensors then has medium confidence. `audit gpus` reads the driver's lists for a job that is already running.
    """,
    sources=("https://github.com/libffcv/ffcv/pull/115", "https://github.com/pytorch/pytorch/issues/135273"),
    observe=observe,
    catch_all=True,
    invariant=Invariant(statement="Each rank uses only its own GPU", test=_test, broken_by=CAUSES),
)
