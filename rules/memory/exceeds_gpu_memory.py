"""A job that an estimate found too large for its GPUs."""

from collections.abc import Iterator

from auditor.rule import Estimate, Evidence, Fault, Finding, Location, Peak, Recording, Rule, doubt, format_bytes

_ADVICE = {
    "parameters": "The largest part is parameters. Shard them (FSDP, ZeRO-3), or keep frozen ones in half precision.",
    "gathered": "The largest part is gathered parameters. Shard in smaller units, and reshard after each forward.",
    "gradients": "The largest part is gradients. Shard them (FSDP, ZeRO-2) in small units, or train fewer parameters.",
    "optimizer": "The largest part is optimizer state. Shard it over more GPUs, offload it, or train fewer parameters.",
    "activations": "The largest part is activations. Use gradient checkpointing, or a smaller batch with accumulation.",
    "buffers": "The largest part is buffers. Use smaller communication buckets, and keep data sets off the GPU.",
}


def observe(recording: Recording, findings: list[Finding]) -> Iterator[Fault]:
    as_written = [each for each in recording.estimates if each.fixes is None]
    too_large = [(each, each.peak) for each in as_written if each.answer == "does-not-fit" and each.peak]
    if not too_large:
        return
    estimate, peak = max(too_large, key=lambda pair: pair[0].devices)
    owner = next((owner for owner in peak.owners if owner.path), None)
    counts = " or ".join(str(each.devices) for each, _ in too_large)
    yield Fault(
        at=recording.locate(owner.path, owner.line) if owner else Location(""),
        harm="fatal",
        doubts=doubt("conditional", len(too_large) < len(as_written)),
        message=f"The job does not fit on {counts} x {estimate.gpu}",
        cost="It runs out of memory within its first steps, after the wait in the queue.",
        fix=_fix(peak, recording.estimates),
        evidence=[_evidence(each, its_peak) for each, its_peak in too_large],
    )


def _evidence(estimate: Estimate, peak: Peak) -> Evidence:
    text = (
        f"Estimated with `--devices {estimate.devices}`: each GPU needs {format_bytes(peak.allocated_bytes)} for "
        f"tensors, and more for the allocator's gaps and the context. It has {format_bytes(estimate.capacity_bytes)}."
    )
    return Evidence(text, bytes=peak.allocated_bytes)


def _fix(peak: Peak, estimates: list[Estimate]) -> str:
    advice = _ADVICE[max(peak.by_kind, key=peak.by_kind.__getitem__)]
    enough = min((each for each in estimates if each.answer == "fits"), key=lambda each: each.devices, default=None)
    if enough is None:
        return advice
    once_fixed = f" once `{enough.fixes}` is fixed" if enough.fixes else ""
    return f"It fits with `--devices {enough.devices}`{once_fixed}. {advice}"


RULE = Rule(
    id="exceeds-gpu-memory",
    family="memory",
    summary="The job needs more memory than each of its GPUs has",
    explanation="""
        The job's allocations, played through a model of torch's caching allocator, do not fit on the chosen card, even
        with the smallest context and after the allocator has given up its cache. The finding stands at the line that
        holds the most at the peak.
    """,
    silent="""
        A job that fits, however tightly. It is a warning, and no error, when one of several compared numbers of GPUs is
        enough.
    """,
    fix="Shrink the largest part of the peak, which `audit estimate` names, or use more or larger GPUs.",
    bad="""
        # 7 billion parameters with Adam take 104 GiB on each GPU.
        model = DistributedDataParallel(model.cuda())
    """,
    good="""
        for block in model.blocks:
            fully_shard(block)
        fully_shard(model)
    """,
    confirmation="Only `audit estimate` raises it. A dry run sets its GPUs no limit.",
    sources=("https://docs.pytorch.org/docs/stable/notes/cuda.html#memory-management",),
    observe=observe,
)
