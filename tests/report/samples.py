"""Audits of every kind that a report must serve, built by hand."""

import msgspec

from auditor.model.audit import Audit, Excerpt, Files, RuleText, Skipped
from auditor.model.estimate import KINDS, Estimate, Moment, Owner, Peak
from auditor.model.finding import Edit, Evidence, Finding, Location, Patch, Related
from auditor.model.job import Job
from auditor.model.run import DeviceUse, Gpu, InvariantResult, Process, Run, StandIn, StepMemory
from auditor.model.units import GIB, MIB

SOURCES = {
    "train.py": '''\
import os

import torch
import torch.distributed as dist
from nets.model import Net


def main(args):
    """Train on every rank.

    Resumes when a checkpoint is given.
    """
    dist.init_process_group("nccl")
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    if args.resume:
        state = torch.load(
            args.resume,
            weights_only=True,
        )
    Net().fit(steps=100)
''',
    "nets/model.py": """\
import torch

MEAN = torch.tensor([0.485, 0.456, 0.406]).cuda()


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.losses = []

    def training_step(self, batch, index):
        loss = self(batch).sum()  # one scalar
        self.losses.append(loss.repeat(1, 1000))
        return loss
""",
}


def span(path, code, sources=SOURCES):
    """Where `code` first stands in a file."""
    before = sources[path][: sources[path].index(code)].split("\n")
    through = ("\n".join(before) + code).split("\n")
    return Location(path, len(before), len(before[-1]) + 1, len(through), len(through[-1]) + 1)


def link(path, code, message, sources=SOURCES):
    return Related.at(span(path, code, sources), message)


def finding(at, **fields):
    defaults = {"rule": "some-rule", "severity": "warning", "confidence": "high", "message": "something is wrong"}
    return Finding(**msgspec.structs.asdict(at), **defaults | fields)


def rule_text(name, **fields):
    defaults = {
        "family": "device",
        "summary": "CUDA is used before this rank's device is selected",
        "explanation": "Every process starts on `cuda:0`.\n\nA context there is kept until the process ends.",
        "silent": "In single-process code.",
        "fix": "Select the device first.",
        "bad": "mean = torch.zeros(3).cuda()\ntorch.cuda.set_device(rank)",
        "good": "torch.cuda.set_device(rank)\nmean = torch.zeros(3).cuda()",
        "confirmation": "NVML lists the rank on a GPU that is not its own.",
        "sources": ("https://example.org/cuda-semantics", "torch 2.13, `torch/cuda/__init__.py`"),
    }
    return RuleText(id=name, **defaults | fields)


def job(**fields):
    defaults = {
        "path": "train.py",
        "trains": True,
        "frameworks": ["torch"],
        "launcher": "torchrun",
        "multi_process": "firm",
        "uses_cuda": True,
        "evidence": [link("train.py", "dist.init_process_group", "a process group is made")],
        "assumptions": ["torch 2.13, the newest known"],
        "inputs": ["--resume"],
    }
    return Job(**defaults | fields)


def audit_of(findings=(), sources=SOURCES, **fields):
    defaults = {
        "project": "flowers",
        "commit": "9f2c41d07be3a5586c1d0e4f7a2b9c3d5e6f7081",
        "files": Files(len(sources)),
        "jobs": [job()],
        "rules": {each.rule: rule_text(each.rule) for each in findings},
        "excerpts": [Excerpt(path, 1, text.removesuffix("\n").split("\n")) for path, text in sources.items()],
    }
    return Audit(findings=list(findings), **defaults | fields)


def import_time(**fields):
    code = "torch.tensor([0.485, 0.456, 0.406]).cuda()"
    return finding(
        span("nets/model.py", code),
        rule="import-time-cuda",
        severity="error",
        message="`MEAN` is moved to the GPU on import, before this rank's device is selected",
        related=[
            link("train.py", "from nets.model import Net", "imported here"),
            link("nets/model.py", code, "runs on every rank, on `cuda:0`"),
            link(
                "train.py", 'torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))', "the device is only selected here"
            ),
        ],
        cost="Every other rank keeps a CUDA context on GPU 0, of 300 to 800 MiB each.",
        fix="Keep `MEAN` on the CPU and register it as a buffer, so that it moves with the model.",
        **fields,
    )


def resume(**fields):
    return finding(
        span("train.py", "torch.load(\n            args.resume,\n            weights_only=True,\n        )"),
        rule="load-without-map-location",
        confidence="medium",
        message="every rank loads the checkpoint onto the GPU that saved it",
        conditions=["when `--resume` is given"],
        cost="GPU 0 holds one copy of the checkpoint for each rank.",
        fix='Pass `map_location="cpu"`.',
        **fields,
    )


def leak(**fields):
    code = "self.losses.append(loss.repeat(1, 1000))"
    return finding(
        span("nets/model.py", code),
        rule="unbounded-tensor-list",
        message="`Net.losses` gains a tensor on every step and is never cleared",
        related=[
            link("nets/model.py", "self.losses = []", "the list is made here"),
            link("nets/model.py", code, "grows on every step"),
        ],
        cost="Memory grows on every rank until the job is killed.",
        fix="Keep `loss.item()`, or clear the list at the end of each epoch.",
        **fields,
    )


def rank(number, *, growth=4000, devices=()):
    steps = [
        StepMemory(step=step, tensor_bytes=52_000 + growth * step, pss_bytes=(402 - 9 * number) * MIB + step * 90_000)
        for step in range(1, 7)
    ]
    return Process(
        pid=4101 + number,
        parent_pid=4100,
        role="rank",
        rank=number,
        command="python train.py",
        pss_bytes=steps[-1].pss_bytes,
        fixed_pss_bytes=steps[0].pss_bytes,
        growth_bytes_per_step=growth,
        steps=steps,
        devices=list(devices),
    )


def run_of(ranks, **fields):
    processes = [
        *ranks,
        Process(pid=4100, parent_pid=1, role="launcher", pss_bytes=188 * MIB, command="torchrun train.py"),
        Process(pid=4150, parent_pid=4101, role="worker", rank=0, pss_bytes=61 * MIB),
    ]
    defaults = {
        "backend": "cpu",
        "outcome": "completed",
        "steps": 6,
        "requested_steps": 6,
        "total_pss_bytes": sum(process.pss_bytes or 0 for process in processes),
        "command": ["torchrun", f"--nproc-per-node={len(ranks)}", "train.py"],
        "script": "train.py",
        "launcher": "torchrun",
        "devices": len(ranks),
        "seconds": 11.4,
        "protection": ["redirection", "landlock"],
        "versions": {"python": "3.11.7", "torch": "2.13.0"},
        "notes": ["`--devices` replaced the script's own count of 8."],
    }
    return Run(processes=processes, **defaults | fields)


def scan():
    files = Files(2, [Skipped("old/legacy.py", "syntax error at line 3")])
    return audit_of([import_time(), resume(), leak()], files=files, suppressed=1)


def edit(path, code, text, sources=SOURCES):
    return Edit(*msgspec.structs.astuple(span(path, code, sources)), text)


def change():
    """What a pull request brings: two findings with a patch, and one without."""
    mapped = edit("train.py", "weights_only=True,", 'weights_only=True, map_location="cpu",')
    on_cpu = edit("nets/model.py", ".cuda()", "")
    findings = [
        import_time(fingerprint="a1", patch=Patch("Keep `MEAN` on the CPU", False, (on_cpu,))),
        resume(fingerprint="b2", patch=Patch("Load onto the CPU", True, (mapped,))),
        leak(fingerprint="c3"),
    ]
    unused = [Related("train.py", 13, 13, "`device-map` reports nothing here")]
    return audit_of(findings, compared_with="the merge base with main", known=["d4", "e5"], unused_suppressions=unused)


def clean():
    return audit_of()


def cpu_run():
    grew = [Evidence(f"rank {n}: `Net.losses` grew by 4,000 B per step", rank=n, bytes_per_step=4000) for n in (0, 1)]
    findings = [
        import_time(verdict="not-exercised", evidence=[Evidence("this run had no GPU")]),
        leak(verdict="confirmed", evidence=grew),
    ]
    tested = [
        ("stray-context", "Each rank uses only its own GPU", "not-exercised", "the run had no GPU"),
        ("replicas-diverge", "Replicas stay equal", "held", "2 parameters were equal on 2 ranks"),
        ("memory-growth", "Tensor memory stays level", "failed", "`unbounded-tensor-list` at nets/model.py:14"),
    ]
    invariants = [InvariantResult(**dict(zip(InvariantResult.__struct_fields__, row, strict=True))) for row in tested]
    return audit_of(findings, command="dryrun", run=run_of([rank(0), rank(1)], invariants=invariants))


def nvml_run():
    def uses(number):
        own = DeviceUse(index=number, own=True, driver_bytes=6543 * MIB, peak_allocated_bytes=5120 * MIB)
        return [own, DeviceUse(index=0, own=False, driver_bytes=799 * MIB)] if number else [own]

    held = [Evidence(f"rank {n} holds 799 MiB on GPU 0", rank=n, device=0, bytes=799 * MIB) for n in (1, 2, 3)]
    findings = [
        import_time(verdict="confirmed", evidence=held),
        resume(verdict="not-exercised", evidence=[Evidence("the line did not run")]),
        leak(verdict="not-reproduced", evidence=[Evidence("tensor memory was flat over 6 steps")]),
    ]
    gpus = [Gpu(index=index, name="Tesla V100-SXM2-32GB", total_bytes=32768 * MIB) for index in range(4)]
    ranks = [rank(number, growth=0, devices=uses(number)) for number in range(4)]
    return audit_of(findings, command="dryrun", run=run_of(ranks, backend="nvml", gpus=gpus))


def two_nodes():
    def on_its_node(number):
        node, index = divmod(number, 2)
        own = DeviceUse(index=index, node=node, own=True, peak_allocated_bytes=5120 * MIB)
        process = rank(number, growth=0, devices=[own, *[DeviceUse(index=0, node=node, own=False)] * index])
        process.node = node
        return process

    cards = [Gpu(index=n % 2, node=n // 2, name="NVIDIA A100-SXM4-80GB", total_bytes=81920 * MIB) for n in range(4)]
    run = run_of(list(map(on_its_node, range(4))), backend="virtual", gpus=cards, nodes=2)
    return audit_of(command="dryrun", run=run)


def crashed_run():
    error = (
        'Traceback (most recent call last):\n  File "train.py", line 20, in main\n    Net().fit(steps=100)\n'
        "\x1b[31mFileNotFoundError\x1b[0m: [Errno 2] No such file or directory: 'data/train.bin'\n"
    )
    ranks = [Process(pid=4101, parent_pid=4100, role="rank", rank=0)]
    run = run_of(
        ranks, outcome="crashed", steps=0, total_pss_bytes=None, reason="Rank 0 exited with status 1.", error=error
    )
    return audit_of(command="dryrun", run=run)


def named_jobs():
    audit, failed = nvml_run(), crashed_run().run
    audit.run.job, failed.job = "pretrain", "tune"
    audit.run.stand_ins = [StandIn(kind="data", name="data/train.bin", detail="4,096 made-up tokens")]
    audit.findings[0].job = "pretrain"
    audit.run, audit.runs = failed, [audit.run, failed]
    return audit


def gpus(first=5, count=4):
    processes = [
        Process(
            pid=31955 + offset,
            role="other",
            devices=[DeviceUse(index=first + offset, own=True, driver_bytes=6547 * MIB)]
            + [DeviceUse(index=first, own=False, driver_bytes=799 * MIB)] * (offset > 0),
        )
        for offset in range(count)
    ]
    stray = finding(
        Location(""),
        rule="stray-context",
        message=f"{count - 1} processes hold a stray context on GPU {first}",
        origin="run",
        verdict="confirmed",
        evidence=[Evidence(f"PID {process.pid} holds 799 MiB on GPU {first}") for process in processes[1:]],
        cost="That memory is lost to the process that owns the GPU.",
        fix="Select the device before any CUDA work, in every thread.",
    )
    cards = [Gpu(index=index) for index in range(first + count + 1)]
    run = Run(backend="nvml", outcome="completed", steps=0, processes=processes, gpus=cards)
    return audit_of([stray], {}, command="gpus", run=run, jobs=[], project="", commit=None)


def many_gpus():
    return gpus(first=0, count=16)


def peak_with(activations):
    def moment(phase, held):
        return Moment(phase, (8 * GIB, 0, 0, 16 * GIB, held, 16 * MIB), 25 * GIB + activations)

    moments = [moment("forward", 0), moment("forward", activations), moment("backward", 0), moment("optimizer", 0)]
    fullest = moments[1].allocated_bytes
    return Peak(
        allocated_bytes=sum(fullest),
        reserved_bytes=moments[1].reserved_bytes,
        step=2,
        phase="forward",
        by_kind=dict(zip(KINDS, fullest, strict=True)),
        owners=[Owner(path="train.py", line=24, library="torch/optim/adam.py:180", kind="optimizer", bytes=16 * GIB)],
        moments=moments,
    )


def estimates():
    card = {"gpu": "NVIDIA A100-SXM4-40GB", "capacity_bytes": 40 * GIB, "context_bytes": (300 * MIB, GIB)}
    results = [
        Estimate(devices=2, answer="does-not-fit", peak=peak_with(30 * GIB), doubts=["Batches vary in shape."], **card),
        Estimate(devices=2, fixes="retained-graph", answer="fits", peak=peak_with(4 * GIB), **card),
        Estimate(devices=3, failure="The heads cannot be divided among 3 ranks.", **card),
    ]
    return audit_of(command="estimate", run=run_of([rank(0)], backend="estimate"), estimates=results)


ALL = {
    build.__name__: build
    for build in (scan, change, clean, cpu_run, nvml_run, crashed_run, gpus, many_gpus, estimates, named_jobs)
}


def poisoned(audit, poison):
    """The audit with `poison` added to every string that is not one of a fixed set."""
    fixed = {"severity", "confidence", "origin", "verdict", "backend", "outcome", "role", "multi_process"}
    fixed |= {"answer", "phase", "kind", "moments", "status"}

    def visit(value, key=None, parent=None):
        if isinstance(value, dict):
            open_keys = key in ("rules", "versions")
            return {name + poison if open_keys else name: visit(item, name, key) for name, item in value.items()}
        if isinstance(value, list | tuple):
            return [visit(item, key, parent) for item in value]
        closed = key in fixed or (key, parent) in (("command", None), ("launcher", "jobs"))
        return value + poison if isinstance(value, str) and value and not closed else value

    return msgspec.convert(visit(msgspec.to_builtins(audit)), Audit)
