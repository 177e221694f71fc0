"""Checkpoints that every rank loads onto the GPU that saved them. `torch.load` reads other files too."""

from collections.abc import Iterator

from msgspec import Struct

from auditor.analysis.domain.choices import when_equal
from auditor.analysis.domain.conditions import LOCAL_RANK_ZERO, NEVER, Condition, any_of
from auditor.analysis.domain.devices import depends_on_rank
from auditor.analysis.domain.model_parts import is_model, is_part_of, whole_of
from auditor.analysis.domain.values import NONE, External, Text, Value, options, words_in
from auditor.analysis.queries.device.checkpoint_writers import (
    file_names,
    fixed_names,
    is_from_pretrained,
    own_writers,
    writer_in_another_job,
)
from auditor.analysis.queries.device.library_code import has_no_launcher, on_ranks_or_near_them
from auditor.analysis.queries.device.saved_states import (
    is_optimizer,
    restored_objects,
    restores_of,
    saved_states,
    unwrapped,
)
from auditor.analysis.queries.device.selections import owns_a_gpu
from auditor.analysis.queries.reach import reach
from auditor.analysis.timeline.events.device import CheckpointLoaded
from auditor.analysis.timeline.events.models import ForwardPass
from auditor.analysis.timeline.events.ranks import GroupStarted
from auditor.analysis.timeline.evidence import Link
from auditor.analysis.timeline.timeline import Scenario, Timeline
from auditor.frameworks.checkpoint_files import DOWNLOADERS, TRAINERS_FILES
from auditor.frameworks.conventions import CHECKPOINT_NAME
from auditor.model.finding import Doubt


class UnmappedLoad(Struct, frozen=True):
    load: CheckpointLoaded
    scenario: Scenario
    doubts: set[Doubt]
    # What writes the file, and what gets its contents.
    links: list[Link]


class _Contents(Struct, frozen=True):
    """A file that may hold tensors of a GPU, and the doubts that it does."""

    doubts: set[Doubt] = set()
    writer: Link | None = None


def unmapped_loads(timeline: Timeline) -> Iterator[UnmappedLoad]:
    for load in timeline.of(CheckpointLoaded):
        # A rank's own file holds tensors of its own GPU.
        if depends_on_rank(load.path) or _is_left_to_the_caller(timeline, load):
            continue
        unmapped = when_equal(load.map_location, NONE) & ~LOCAL_RANK_ZERO
        scenario = unmapped and on_ranks_or_near_them(timeline, load, unmapped & _has_one_gpu(timeline, load))
        if not scenario:
            continue
        doubts, restores = reach(timeline, load, scenario), restores_of(timeline, load)
        # Beside a plain command there may be one that the scan does not know for a launcher.
        if "one-process" in doubts and not scenario.hypothetical and not (scenario.firm and has_no_launcher(timeline)):
            continue
        restored = restored_objects(timeline, restores) | set(filter(is_model, [load.result]))
        if contents := _contents(timeline, load, restored, scenario):
            message = "the result is a model's or an optimizer's state"
            links = [Link(restore, message) for restore in restores[:1] if not restore.at.contains(load.at)]
            yield UnmappedLoad(load, scenario, doubts | contents.doubts, [*filter(None, [contents.writer]), *links])


def _contents(timeline: Timeline, load: CheckpointLoaded, restored: set[Value], scenario: Scenario) -> _Contents | None:
    writers = own_writers(timeline, load, restored)
    if writer := next((one for one in writers if one.on_gpu), None):
        return _Contents(writer=Link(writer.save, "the job saves such a file here, from its GPU"))
    if any(one.on_gpu is False for one in writers) or _is_published(timeline, load):
        return None
    if _is_from_a_training_run(timeline, load, restored):
        return _Contents()
    holds_weights = any(is_model(whole_of(one)) for one in restored)
    saved = {owner for one in saved_states(timeline) for owner in one.owners}
    # A file with a fixed name, for a backbone or a teacher beside the model that the job saves, was downloaded.
    is_beside = saved.isdisjoint(restored) if saved else _is_part_of_a_trained_model(timeline, restored)
    if restored and is_beside and fixed_names(load.path):
        return None
    if holds_weights and not (saved or timeline.trains or timeline.library) and (at := writer_in_another_job(load)):
        return _Contents(writer=Link(load, "the project saves such a file here", at, first=True))
    if holds_weights and not saved and _has_no_writer_in_sight(timeline, load):
        return _Contents({"conditional"})
    # Unreached code that knows of no ranks mostly loads one model in order to serve it. A resume restores more.
    if len(restored) > 1 or (holds_weights and not (timeline.library and scenario.hypothetical)):
        return _Contents({"unknown-value"})
    return _Contents({"unknown-value", "guessed"}) if _is_named_like_a_checkpoint(load, restored) else None


def _is_from_a_training_run(timeline: Timeline, load: CheckpointLoaded, restored: set[Value]) -> bool:
    """Only training makes an optimizer's state, a Lightning checkpoint, or the files that a trainer resumes from."""
    is_a_trainers_file = timeline.trains and restored and any(map(TRAINERS_FILES.fullmatch, file_names(load.path)))
    return load.builds_a_model or any(map(is_optimizer, restored)) or bool(is_a_trainers_file)


def _is_part_of_a_trained_model(timeline: Timeline, restored: set[Value]) -> bool:
    trained = {one for run in timeline.of(ForwardPass) for one in unwrapped(run.model)}
    return trained.isdisjoint(restored) and any(is_part_of(one, whole) for one in restored for whole in trained)


def _has_no_writer_in_sight(timeline: Timeline, load: CheckpointLoaded) -> bool:
    """A file that matches none of a project's saves is a stranger's. With no save and no trainer, it is the user's."""
    sets_itself_up = not timeline.library and any(selection.device for selection in timeline.selections(load))
    return sets_itself_up and not load.search_project(r"\bsave\w*\(")


def _is_published(timeline: Timeline, load: CheckpointLoaded) -> bool:
    """The function that loads it also downloads, or takes a published model by its name."""
    function = load.context.nearest("call")
    return is_from_pretrained(load) or any(
        isinstance(call.callee, External)
        and call.callee.name.endswith(DOWNLOADERS)
        and (call.result == load.path or (function and call.context.nearest("call") is function))
        for call in timeline.calls
    )


def _is_named_like_a_checkpoint(load: CheckpointLoaded, restored: set[Value]) -> bool:
    """A folder's name says nothing: schedulers and metadata are saved beside the weights."""
    files = [path.parts[-1] if isinstance(path, Text) else path for _, path in options(load.path)]
    names = [words_in(load.result), *(words_in(file).rpartition("/")[2] for file in files)]
    functions = [context.name for context in load.context.enclosing("call")] if restored else []
    return any(map(CHECKPOINT_NAME.search, names + functions))


def _is_left_to_the_caller(timeline: Timeline, load: CheckpointLoaded) -> bool:
    """A library's function maps the file when it is asked to, and no caller was seen."""
    return timeline.library and any(one != NONE for _, one in options(load.map_location))


def _has_one_gpu(timeline: Timeline, load: CheckpointLoaded) -> Condition:
    """An NCCL rank works on one GPU even where the scan cannot tell which, unless it selects one on other paths."""
    unseen = NEVER if timeline.selections(load) else any_of(one.guard & one.nccl for one in timeline.of(GroupStarted))
    return owns_a_gpu(timeline, load) | unseen
