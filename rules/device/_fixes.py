"""Edits that select the rank's device."""

from auditor.rule import CudaUsed, EarlyUse, Editor, Edits, GroupStarted, Patch, Timeline, patch, placements


def local_rank(editor: Editor, *, or_zero: bool) -> tuple[str, Edits]:
    """An expression for the local rank under torch's launchers, and the import that it needs."""
    os, imported = editor.module_name("os")
    key = editor.quoted("LOCAL_RANK")
    return f"int({os}.environ.get({key}, 0))" if or_zero else f"int({os}.environ[{key}])", imported


def select_before_group(timeline: Timeline, group: GroupStarted) -> Patch | None:
    if _names_a_fixed_gpu(timeline):
        return None
    editor = timeline.editor(group)
    # A group that may use another backend may be on a machine with no GPU.
    only_nccl = group.guard.implies(group.nccl)
    if group.context.nearest("process"):
        return _select(editor, group.local_rank_name, [], safe=only_nccl) if group.local_rank_name else None
    rank, imported = local_rank(editor, or_zero=False)
    # Without a sign of torchrun or its like, nothing says that the variable is set.
    return _select(editor, rank, imported, safe=only_nccl and timeline.has_local_rank_variable)


def select_earlier(timeline: Timeline, first: EarlyUse[CudaUsed]) -> Patch | None:
    """Leaves the later selection in place, where it then changes nothing."""
    selection = first.selection
    if not selection or selection.by_lightning or first.use.context.nearest("process"):
        return None
    if not timeline.has_local_rank_variable or _names_a_fixed_gpu(timeline):
        return None
    editor = timeline.editor(first.cause, beside=selection)
    return _select(editor, *local_rank(editor, or_zero=True), safe=False)


def _names_a_fixed_gpu(timeline: Timeline) -> bool:
    """That work would stay on its GPU while the rest moved, and the two would no longer meet."""
    return any(timeline.on_several_ranks(use, placements(use.device)["fixed"]) for use in timeline.of(CudaUsed))


def _select(editor: Editor, rank: str, imported: Edits, *, safe: bool) -> Patch | None:
    torch, torch_imported = editor.module_name("torch")
    call = editor.statement_before(f"{torch}.cuda.set_device({rank})")
    return patch("Select the rank's device first", call, imported, torch_imported, safe=safe)
