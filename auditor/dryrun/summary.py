"""Turns the probe's journals and the samples of the process tree into a recording and a list of processes."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from auditor.dryrun.host_memory import Member
from auditor.dryrun.journals import Journal, Journals
from auditor.dryrun.plan import Plan
from auditor.dryrun.supervisor import Supervisor
from auditor.dryrun.tasks import stand_in_processes
from auditor.model.collectives import CollectiveEntered
from auditor.model.gpu_recording import GpuRecording, RankIdentity
from auditor.model.growth import total_growth
from auditor.model.probe_events import MemoryMeasured, NodeKnown, Saved, Seen, Sharded, Spawning, Started
from auditor.model.recording import RankRecording, Recording
from auditor.model.run import Process, Role, StepMemory


class Family:
    """Who started whom, and which rank each process works for."""

    def __init__(self, journals: Journals, members: Sequence[Member], *, alone: bool) -> None:
        """`alone` says that no launcher was involved, so that the first Python process is the job itself."""
        self.journals = journals
        self.members = {member.pid: member for member in members}
        self.ranks: Mapping[int, RankIdentity] = journals.ranks()
        if not self.ranks and alone and journals.by_pid:
            starts = {journal.pid: start.time for journal in journals for start in journal.all(Started)}
            self.ranks = {pid: RankIdentity(0) for pid in sorted(starts, key=starts.__getitem__)[:1]}

    def parent_of(self, pid: int) -> int | None:
        # The probe knows the first parent, which an orphan has lost.
        return self.journals.parent_of(pid) or (self.members[pid].parent_pid if pid in self.members else None)

    def ancestors_of(self, pid: int) -> list[int]:
        ancestors: list[int] = []
        while (parent := self.parent_of(ancestors[-1] if ancestors else pid)) and parent not in ancestors:
            ancestors.append(parent)
        return ancestors

    def rank_of(self, pid: int) -> int | None:
        return next((self.ranks[each].rank for each in (pid, *self.ancestors_of(pid)) if each in self.ranks), None)

    def node_of(self, pid: int) -> int | None:
        """None unless several are played. The launcher that starts them all is on none."""
        journals = (self.journals.by_pid.get(each) for each in (pid, *self.ancestors_of(pid)))
        return next((known.node for journal in journals if journal and (known := journal.last(NodeKnown))), None)

    def role_of(self, pid: int) -> Role:
        if pid in self.ranks:
            return "rank"
        if any(pid in self.ancestors_of(rank) for rank in self.ranks):
            return "launcher"
        journal = self.journals.by_pid.get(pid)
        start = journal.last(Started) if journal else None
        works = journal is not None and start is not None and (start.forked or journal.loaded_torch)
        return "worker" if works and self.rank_of(pid) is not None else "other"


def family_of(plan: Plan, supervisor: Supervisor) -> Family:
    alone = plan.launcher in ("plain", "lightning", "command") and not supervisor.journals.all(Spawning)
    return Family(supervisor.journals, supervisor.memory.members, alone=alone and not stand_in_processes(plan))


def on_nodes(gpu: GpuRecording, plan: Plan, family: Family) -> GpuRecording:
    """For real GPUs, which the nodes got in equal shares and in order."""
    if plan.plays_nodes:
        for position, each in enumerate(gpu.gpus[: plan.ranks]):
            each.node = position // plan.devices
        nodes = {each.index: each.node for each in gpu.gpus}
        gpu.placements = [replace(each, node=family.node_of(each.pid)) for each in gpu.placements]
        gpu.contexts = [replace(each, node=nodes[each.device]) for each in gpu.contexts]
    return gpu


def rank_recordings(family: Family) -> dict[int, RankRecording]:
    return {
        identity.rank: _rank_recording(identity.rank, family.node_of(pid), family.journals.by_pid[pid])
        for pid, identity in family.ranks.items()
    }


def _rank_recording(rank: int, node: int | None, journal: Journal) -> RankRecording:
    wrapped = journal.all(Sharded)
    inner = {unit for event in wrapped for unit in event.inner}
    return RankRecording(
        rank=rank,
        pid=journal.pid,
        node=node,
        snapshots=[event.snapshot for event in journal.all(MemoryMeasured)],
        sharded=[event.model for event in wrapped if event.unit not in inner],
        collectives=[event.call for event in journal.all(CollectiveEntered)],
        saved=frozenset(event.path for event in journal.all(Saved)),
    )


def sightings_of(family: Family) -> dict[str, list[dict[str, Any]]]:
    by_topic: dict[str, list[dict[str, Any]]] = {}
    for journal in sorted(family.journals, key=lambda each: (family.rank_of(each.pid) or 0, each.pid)):
        origin = {"pid": journal.pid, "rank": family.rank_of(journal.pid), "role": family.role_of(journal.pid)}
        for event in journal.all(Seen):
            by_topic.setdefault(event.topic, []).append(event.fields | origin)
    return by_topic


def processes_of(family: Family, recording: Recording) -> Iterator[Process]:
    """The tree at the moment that it was measured, and any rank or holder of a GPU that had ended by then."""
    on_gpus = [context.pid for context in recording.gpu.contexts] if recording.gpu else []
    pids = {*family.members, *family.ranks, *on_gpus}
    for pid in sorted(pids):
        member, role, parent = family.members.get(pid), family.role_of(pid), family.parent_of(pid)
        process = Process(
            pid=pid,
            role=role,
            rank=family.rank_of(pid) if role in ("rank", "worker") else None,
            node=family.node_of(pid),
            pss_bytes=member.pss_bytes if member else None,
            devices=recording.gpu.device_uses(pid) if recording.gpu else [],
            parent_pid=parent if parent in pids else None,
            command=member.command if member else _command_of(family.journals.by_pid.get(pid)),
        )
        if pid in family.ranks:
            seen = recording.by_rank[family.ranks[pid].rank]
            process.steps = [
                StepMemory(step=each.step, tensor_bytes=each.tensor_bytes, pss_bytes=each.pss_bytes)
                for each in seen.snapshots
            ]
            process.fixed_pss_bytes = seen.snapshots[0].pss_bytes if seen.snapshots else None
            process.growth_bytes_per_step = total_growth(seen)
        yield process


def _command_of(journal: Journal | None) -> str:
    start = journal.last(Started) if journal else None
    return shlex.join(start.command) if start else ""
