"""Watches the GPUs while a job runs, and joins the driver's lists to the probe's records."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress

import psutil

from auditor.dryrun.nvml.choice import GpuChoice
from auditor.dryrun.nvml.gateway import Nvml, NvmlUnavailable
from auditor.dryrun.nvml.ownership import LARGEST_BARE_CONTEXT, Footprint, RankFootprint, is_stray, own_devices
from auditor.dryrun.nvml.pid_matching import match_pids, process_of
from auditor.dryrun.nvml.probe_records import InsideView, Record, inside_view
from auditor.model.gpu_recording import Context, GpuRecording, GpuState, RankIdentity, RankPlacement


class GpuSampler:
    def __init__(self, choice: GpuChoice) -> None:
        self._choice = choice
        self._chosen = [gpu.index for gpu in choice.gpus]
        self._there_before = {process_of(holder.pid) for gpu in choice.machine for holder in gpu.holders}
        self._nvml: Nvml | None = None
        # The job's processes, each with its ancestors, nearest first.
        self._ancestors: dict[int, list[int]] = {}
        # By listed PID: the most that it held on each GPU, and the lists that were unreadable when it was last seen.
        self._listed: defaultdict[int, dict[int, int | None]] = defaultdict(dict)
        self._unreadable_then: dict[int, dict[int, str]] = {}
        self._unreadable = dict.fromkeys(self._chosen, "the job ended before the first sample")

    def sample(self, pids: Collection[int]) -> None:
        """Read every GPU's list once. `pids` are the job's live processes."""
        for pid in set(pids) - set(self._ancestors):
            self._ancestors[pid] = []
            with suppress(psutil.Error):
                self._ancestors[pid] = [parent.pid for parent in psutil.Process(pid).parents()]
        try:
            self._nvml = self._nvml or Nvml()
            states = list(self._as_numbered_at_start(self._nvml.read()))
        except NvmlUnavailable as error:
            states = [(index, GpuState(index=index, unreadable=error.reason)) for index in self._chosen]
        readable = {index for index, state in states if not state.unreadable}
        reasons = {index: state.unreadable for index, state in states if state.unreadable}
        self._unreadable = {i: reasons.get(i, "the GPU is gone") for i in self._chosen if i not in readable}
        for index, state in states:
            for holder in state.holders:
                pid = process_of(holder.pid)
                if holder.computes and pid and pid not in self._there_before:
                    held = self._listed[pid]
                    held[index] = max(held.get(index) or 0, holder.bytes or 0) or None
                    self._unreadable_then[pid] = self._unreadable
        # A sample in which nothing could be read lists nobody, yet it is the latest word on those still running.
        if self._unreadable:
            self._unreadable_then.update(dict.fromkeys(pids, self._unreadable))

    def finish(self, ranks: Mapping[int, RankIdentity], records: Mapping[int, Sequence[Record]]) -> GpuRecording:
        if self._nvml:
            self._nvml.close()
            self._nvml = None
        views = {
            pid: inside_view(records.get(pid, ()), self._choice.machine, self._choice.gpus)
            for pid in sorted({*self._ancestors, *ranks, *records})
        }
        in_reach = {*self._chosen, *(device for view in views.values() for device in view.openings)}
        listed = {pid: held for pid, held in self._listed.items() if in_reach & set(held) or pid in views}
        matches = match_pids(listed, views, ranks)
        held: dict[int, Footprint] = {
            pid: {**dict.fromkeys(view.openings), **(listed[matches[pid]] if pid in matches else {})}
            for pid, view in views.items()
        }
        placements = self._placements(ranks, views, held, matches)
        contexts = [c for pid in views for c in self._contexts(pid, views[pid], held[pid], placements)]
        elsewhere = sorted({context.device for context in contexts} - set(self._chosen))
        by_index = {gpu.index: gpu for gpu in (*self._choice.machine, *self._choice.gpus)}
        gpus = [by_index[index] for index in (*self._chosen, *elsewhere)]
        recording = GpuRecording(
            gpus=[state.gpu for state in gpus],
            placements=list(placements.values()),
            contexts=contexts,
            exclusive=[state.index for state in gpus if state.compute_mode == "exclusive"],
        )
        recording.notes = list(_notes(recording, matches, set(listed) - set(matches.values()), elsewhere))
        return recording

    def _as_numbered_at_start(self, states: Sequence[GpuState]) -> Iterator[tuple[int, GpuState]]:
        """Indices shift when a card drops out, so samples are joined by UUID."""
        index_of = {gpu.uuid: gpu.index for gpu in self._choice.machine if gpu.uuid}
        for state in states:
            if state.uuid is None and state.unreadable:
                yield state.index, state
            elif state.uuid in index_of and (not state.mig_slice or state.uuid == self._choice.gpus[0].uuid):
                yield index_of[state.uuid], state

    def _placements(
        self,
        ranks: Mapping[int, RankIdentity],
        views: Mapping[int, InsideView],
        held: Mapping[int, Footprint],
        matches: Mapping[int, int],
    ) -> dict[int, RankPlacement]:
        pids = sorted(ranks, key=lambda pid: ranks[pid].rank)
        footprints = [RankFootprint(held[p], ranks[p].gpu_among(views[p].visible), views[p].selected) for p in pids]
        return {
            pid: RankPlacement(
                pid=pid,
                rank=ranks[pid].rank,
                own_device=own,
                default_device=next(iter(views[pid].visible), None),
                selected_device=views[pid].selected,
                unwatched=self._unwatched(matches.get(pid)),
            )
            for pid, own in zip(pids, own_devices(footprints), strict=True)
        }

    def _unwatched(self, listed_pid: int | None) -> str | None:
        unreadable = self._unreadable if listed_pid is None else self._unreadable_then[listed_pid]
        if unreadable:
            index = min(unreadable)
            return f"the process list of GPU {index} could not be read: {unreadable[index]}"
        return "the driver listed no process that could be matched to it" if listed_pid is None else None

    def _contexts(
        self, pid: int, view: InsideView, held: Footprint, placements: Mapping[int, RankPlacement]
    ) -> Iterator[Context]:
        owned = [placement.own_device for placement in placements.values()]
        owner = next((placements[p] for p in (pid, *self._ancestors.get(pid, ())) if p in placements), None)
        for device in sorted(held):
            if owner:
                stray = is_stray(device, held, owner.own_device, owned)
            else:
                # A launcher has no GPU of its own, but one that keeps real data there means to.
                stray = len(owned) > 1 and device in owned and (held[device] or 0) <= LARGEST_BARE_CONTEXT
            yield Context(
                pid=pid,
                device=device,
                own=not stray,
                driver_bytes=held[device],
                peak_allocated_bytes=view.peak_allocated.get(device),
                rank=owner.rank if owner else None,
                role="rank" if pid in placements else "worker" if owner else "other",
                opening=view.openings.get(device),
            )


def _notes(
    recording: GpuRecording, matches: Mapping[int, int], strangers: Collection[int], elsewhere: Sequence[int]
) -> Iterator[str]:
    unwatched: defaultdict[str, list[str]] = defaultdict(list)
    for placement in recording.placements:
        if placement.unwatched:
            unwatched[placement.unwatched].append(str(placement.rank))
    for reason, ranks in unwatched.items():
        yield f"A stray context of rank {' or '.join(ranks)} could have gone unseen: {reason}."
    if any(pid != listed for pid, listed in matches.items()):
        yield "The driver lists PIDs from outside this container. Processes were matched by the GPUs that they use."
    if strangers:
        yield (
            f"The driver also listed PID {', '.join(map(str, sorted(strangers)))} on the job's GPUs: either someone "
            "else's work, or this job under the host's numbers. In a container, `--pid=host` settles that."
        )
    for index in elsewhere:
        yield f"The job used GPU {index}, which was not chosen for it: it sets CUDA_VISIBLE_DEVICES itself."
    for index in recording.exclusive:
        yield f'GPU {index} is in exclusive mode: a stray context there fails the job with "busy or unavailable".'
