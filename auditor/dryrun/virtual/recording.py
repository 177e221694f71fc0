"""Joins what each process wrote about its virtual GPUs into one recording."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from auditor.dryrun.nvml.ownership import RankFootprint, is_stray, own_devices
from auditor.dryrun.plan import Plan
from auditor.dryrun.summary import Family
from auditor.dryrun.virtual.records import ProcessView, process_view
from auditor.dryrun.virtual.troubles import Troubles, troubles_in
from auditor.frameworks.cards import Card
from auditor.model.gpu_recording import Context, GpuRecording, RankPlacement
from auditor.model.run import Gpu


def virtual_recording(plan: Plan, family: Family) -> GpuRecording | None:
    """None unless the plan's backend is the virtual one."""
    if plan.card is None:
        return None
    about = f"The GPUs were simulated, each as {plan.card.name}. Their tensors count as host memory."
    notes = [about, *_notes(troubles_in(family.journals))] if plan.backend == "virtual" else []
    recording = GpuRecording(notes=notes, simulated=True)
    for node in range(plan.played_nodes):
        journals = (journal for journal in family.journals if (family.node_of(journal.pid) or 0) == node)
        views = {journal.pid: process_view(journal.gpu_records, plan.devices) for journal in journals}
        _add_node(recording, node if plan.plays_nodes else None, views, plan.card, family)
    return recording


def _add_node(
    recording: GpuRecording, node: int | None, views: Mapping[int, ProcessView], card: Card, family: Family
) -> None:
    """Each node has GPUs of its own, so its strays are judged by its own ranks."""
    placements = _placements(family, views)
    contexts = [context for pid in sorted(views) for context in _contexts(pid, views[pid], placements, family)]
    seen = {gpu for pid in placements for gpu in views[pid].visible} | {context.device for context in contexts}
    recording.gpus += [Gpu(index=gpu, name=card.name, total_bytes=card.total_bytes, node=node) for gpu in sorted(seen)]
    recording.placements += [replace(each, node=node) for each in placements.values()]
    recording.contexts += [replace(each, node=node) for each in contexts]


def _placements(family: Family, views: Mapping[int, ProcessView]) -> dict[int, RankPlacement]:
    ranks = family.ranks
    pids = sorted(ranks.keys() & views, key=lambda pid: ranks[pid].rank)
    footprints = [RankFootprint(views[p].peaks, ranks[p].gpu_among(views[p].visible), views[p].selected) for p in pids]
    return {
        pid: RankPlacement(
            pid=pid,
            rank=ranks[pid].rank,
            own_device=own,
            default_device=_first(views[pid]),
            selected_device=views[pid].selected if views[pid].selected is not None else _first(views[pid]),
            unwatched=_why_unwatched(troubles_in([family.journals.by_pid[pid]])),
        )
        for pid, own in zip(pids, own_devices(footprints), strict=True)
    }


def _why_unwatched(troubles: Troubles) -> str | None:
    if troubles.broken:
        return "part of the simulation could not be set up"
    return next((f"it went on without `{each.call}`, which cannot be simulated" for each in troubles.refusals), None)


def _first(view: ProcessView) -> int | None:
    return next(iter(view.visible), None)


def _contexts(
    pid: int, view: ProcessView, placements: Mapping[int, RankPlacement], family: Family
) -> Iterator[Context]:
    owned = [placement.own_device for placement in placements.values()]
    # A rank's children work for it, unless they are ranks themselves.
    owner = next((placements[each] for each in (pid, *family.ancestors_of(pid)) if each in placements), None)
    for gpu, uses in sorted(view.uses.items()):
        if owner:
            # The sizes here leave the context out, so only a GPU with no tensors on it counts as unused.
            stray = is_stray(gpu, {gpu: None}, owner.own_device, owned)
            stray |= len(owned) > 1 and gpu != owner.own_device and not view.peaks[gpu]
        else:
            stray = len(owned) > 1 and gpu in owned and _overlaps_ranks(pid, view.opened_at[gpu], family)
        yield Context(
            pid=pid,
            device=gpu,
            own=not stray,
            peak_allocated_bytes=view.peaks[gpu],
            rank=owner.rank if owner else None,
            role="rank" if pid in placements else "worker" if owner else "other",
            opening=uses[0],
            later_uses=tuple(uses[1:]),
        )


def _overlaps_ranks(pid: int, opened_at: float, family: Family) -> bool:
    """A process may have a GPU to itself before the ranks start, or after they end."""
    times = [event.time for rank in family.ranks for event in family.journals.by_pid[rank].events]
    outlasts_start = pid in family.members or family.role_of(pid) == "launcher" or opened_at > min(times)
    return outlasts_start and opened_at < max(times)


def _notes(troubles: Troubles) -> Iterator[str]:
    yield from (f"Part of the simulation could not be set up: {problem}." for problem in troubles.broken)
    yield from (f"{refusal.sentence}." for refusal in troubles.refusals)
