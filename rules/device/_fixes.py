"""Edits that select the rank's device."""

from auditor.rule import CudaUsed, Editor, Edits, GroupStarted, Patch, Timeline, patch, placements
from auditor.rule.devices import EarlyUse
from auditor.rule.fixes import always_comes_to_a_gpu, has_other_callers, looks_for_gpus, may_share_a_gpu


def local_rank(editor: Editor) -> tuple[str, Edits]:
    """An expression for the local rank under torch's launchers, else 0, and the import that it needs."""
    os, imported = editor.module_name("os")
    return f"int({os}.environ.get({editor.quoted('LOCAL_RANK')}, 0))", imported


def select_before_group(timeline: Timeline, group: GroupStarted) -> Patch | None:
    """Only where the group needs a GPU for each rank."""
    groups, editor = timeline.of(GroupStarted), timeline.editor(group)
    if _names_a_fixed_gpu(timeline) or not group.nccl:
        return None
    if any(one.also_on_cpu for one in groups) and not always_comes_to_a_gpu(timeline, group.moment.site):
        return None
    if backend := None if group.also_on_cpu else editor.variable_passed("backend", 0):
        only_if: str | None = f"{backend} == {editor.quoted('nccl')}"
    elif all(one.guard.implies(one.nccl) for one in groups):
        only_if = None if editor.is_literal("backend", 0) and not group.also_on_cpu else _if_gpus(timeline, editor)
    else:
        return None
    if group.context.nearest("process"):
        return _select(editor, group.local_rank_name, [], only_if, safe=True) if group.local_rank_name else None
    # Without a sign of torchrun or its like, nothing says that the variable is set.
    return _select(editor, *local_rank(editor), only_if, safe=timeline.has_local_rank_variable)


def select_earlier(timeline: Timeline, early: EarlyUse[CudaUsed]) -> Patch | None:
    """Leaves the later selection in place, where it then changes nothing."""
    selection = early.selection
    if not selection or selection.by_lightning or early.use.context.nearest("process"):
        return None
    if not timeline.has_local_rank_variable or _names_a_fixed_gpu(timeline) or may_share_a_gpu(timeline):
        return None
    editor = timeline.editor(early.first, beside=selection)
    if not always_comes_to_a_gpu(timeline, editor.site) or has_other_callers(timeline, editor.site):
        return None
    return _select(editor, *local_rank(editor), _if_gpus(timeline, editor), safe=False)


def _names_a_fixed_gpu(timeline: Timeline) -> bool:
    """That work would stay on its GPU while the rest moved, and the two would no longer meet."""
    return any(timeline.on_several_ranks(use, placements(use.device)["fixed"]) for use in timeline.of(CudaUsed))


def _if_gpus(timeline: Timeline, editor: Editor) -> str | None:
    return f"{editor.module_name('torch')[0]}.cuda.is_available()" if looks_for_gpus(timeline) else None


def _select(editor: Editor, rank: str, imported: Edits, only_if: str | None, *, safe: bool) -> Patch | None:
    torch, torch_imported = editor.module_name("torch")
    call = editor.statement_before(f"{torch}.cuda.set_device({rank})", only_if=only_if)
    return patch("Select the rank's device first", call, imported, torch_imported, safe=safe)
