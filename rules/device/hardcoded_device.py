"""One GPU, named by its number, in code that every rank runs."""

from collections.abc import Iterator

from auditor.rule import (
    LOCAL_RANK_ZERO,
    Fault,
    Link,
    Rule,
    Timeline,
    fixed_indices,
    placements,
)

from ._confirm import confirm_stray
from ._wording import SEEN_AS_A_STRAY


def check(timeline: Timeline) -> Iterator[Fault]:
    found = []
    for event, device in () if timeline.library else timeline.devices_named:
        when = placements(device)["fixed"] & ~LOCAL_RANK_ZERO & ~timeline.sees_one_gpu(event)
        scenario = timeline.on_several_ranks(event, when) if when else None
        if scenario and (scenario.firm or (timeline.trains and not scenario.hypothetical)) and scenario.is_unavoidable:
            found.append((event, scenario, fixed_indices(device, scenario.when)))
    # Several numbers mean a model that is spread over GPUs on purpose.
    indices = {index for *_, named in found for index in named}
    if len(indices) != 1:
        return
    (event, scenario, _), index = found[0], indices.pop()
    yield Fault(
        at=event.at,
        severity="warning",
        confidence="high" if scenario.firm else "medium",
        message=f"Every rank uses GPU {index} here",
        cost=f"Each rank opens a context on GPU {index} and puts its tensors there. The job fails when they meet "
        "tensors on the rank's own GPU, or fills that one card.",
        chain=timeline.chain(scenario.link, Link(event, f"names GPU {index}, on every rank", traced=True)),
        conditions=timeline.conditions_of(scenario, event),
        witnesses=[other.at for other, *_ in found],
    )


RULE = Rule(
    id="hardcoded-device",
    family="device",
    summary="Every rank uses a GPU that is named by its number",
    explanation="""
        `"cuda:0"`, `.cuda(0)`, `set_device(0)` and `device_ids=[0]` mean the same card on every rank. They are usually
        left over from a version of the script for one GPU.
    """,
    silent="""
        A single process, or a script that trains nothing and need not be launched as several; a default that is
        overwritten; a branch that depends on a flag or on a test that the scan cannot know; the first rank alone; one
        visible GPU for each process; a job that names several GPUs; code that no job reaches. A `device_map` belongs to
        `device-map`.
    """,
    fix="Take the device from the local rank, or from a tensor that is already in the right place.",
    bad="""
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        dist.init_process_group("nccl")
        mask = torch.ones(8, 8, device="cuda:0")
    """,
    good="""
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        dist.init_process_group("nccl")
        mask = torch.ones(8, 8, device="cuda")
    """,
    confirmation=SEEN_AS_A_STRAY,
    sources=("https://github.com/vllm-project/llm-compressor/pull/2934",),
    check=check,
    confirm=confirm_stray,
)
