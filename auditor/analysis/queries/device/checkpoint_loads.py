"""Checkpoints that every rank loads onto the GPU that saved them. `torch.load` reads other files too."""

import re
from collections.abc import Iterator

from msgspec import Struct

from auditor.analysis.domain.choices import when_equal
from auditor.analysis.domain.conditions import LOCAL_RANK_ZERO, NEVER, Condition, any_of
from auditor.analysis.domain.devices import depends_on_rank
from auditor.analysis.domain.graphs import ancestors
from auditor.analysis.domain.values import NONE, Text, Unknown, options, string_of, words_in
from auditor.analysis.queries.device.library_code import on_ranks_or_near_them
from auditor.analysis.queries.rank_evidence import has_ranks_only_on_paper, is_launched_alone
from auditor.analysis.timeline.events.device import CheckpointLoaded, CheckpointSaved, StateRestored
from auditor.analysis.timeline.events.ranks import GroupStarted
from auditor.analysis.timeline.timeline import Scenario, Timeline
from auditor.sources.python import ir
from auditor.sources.python.walking import called_names

MOST_LINES_TO_A_RESTORE = 20

_CHECKPOINT = re.compile(r"ckpt|checkpoint|snapshot|resume", re.IGNORECASE)
_WEIGHTS = re.compile(r"optim|adapter_model|pytorch_model|state_?dict|^(state|weights|pretrained\w*)\b", re.IGNORECASE)
_ENTRY = re.compile(r"state_dict|^(model|optim(izer)?|ema|net)(_(state|ema))?$|^(eval|parameters)$")
_RESUMES = re.compile(r"resum|restor|checkpoint|ckpt|snapshot|optim|epoch|train", re.IGNORECASE)
_DATA = re.compile(r"(train|val|valid|test|eval)_?(data|set)|dataset|features|labels|tokens", re.IGNORECASE)
_ON_THE_CPU = re.compile(r"scheduler|scaler|sampler|rng|random_state|training_args|metadata|(\b|_)trt", re.IGNORECASE)
_DOWNLOADS = ("load_state_dict_from_url", "download_url_to_file", "load_url", "hf_hub_download")


class UnmappedLoad(Struct, frozen=True):
    load: CheckpointLoaded
    scenario: Scenario
    # The `load_state_dict` that gets its result, if one was seen to.
    restore: StateRestored | None


def unmapped_loads(timeline: Timeline) -> Iterator[UnmappedLoad]:
    restores = [(restore, ancestors([restore.state])) for restore in timeline.of(StateRestored)]
    for load in timeline.of(CheckpointLoaded):
        restore = next((restore for restore, behind in restores if load.result in behind), None)
        # A rank's own file holds tensors of its own GPU.
        if (
            depends_on_rank(load.path)
            or holds_no_gpu_tensors(load)
            or is_published_weights(timeline, load)
            or is_saved_from_the_cpu(timeline, load)
            or is_left_to_the_caller(timeline, load)
            or not (restore or looks_like_a_checkpoint(timeline, load))
        ):
            continue
        when = when_equal(load.map_location, NONE) & ~LOCAL_RANK_ZERO & has_one_gpu_among_several(timeline, load)
        scenario = on_ranks_or_near_them(timeline, load, when)
        if not scenario or is_launched_alone(timeline, load) or has_ranks_only_on_paper(timeline, load):
            continue
        if timeline.library and scenario.hypothetical and not resumes_training(load):
            continue
        yield UnmappedLoad(load, scenario, restore)


def holds_no_gpu_tensors(load: CheckpointLoaded) -> bool:
    """By the file's own name, whatever its folder is called."""
    names = [words_in(path.parts[-1] if isinstance(path, Text) else path) for _, path in options(load.path)]
    return all(_ON_THE_CPU.search(name.rpartition("/")[2]) and not _WEIGHTS.search(name) for name in names)


def is_saved_from_the_cpu(timeline: Timeline, load: CheckpointLoaded) -> bool:
    """The job's own saving function moves the weights there first. An optimizer's state is a file of its own."""
    if "optim" in f"{words_in(load.path)} {words_in(load.result)}":
        return False
    functions = (timeline.editor(save).function for save in timeline.of(CheckpointSaved))
    return any(_moves_state_to_the_cpu(function) for function in functions if function and "save" in function.name)


def _moves_state_to_the_cpu(function: ir.FunctionDef) -> bool:
    called = called_names(function.body)
    # FSDP's full state fits only with `offload_to_cpu`.
    return "state_dict" in called and bool({"cpu", "state_dict_type"} & called)


def is_left_to_the_caller(timeline: Timeline, load: CheckpointLoaded) -> bool:
    """A library's function maps the file when it is asked to, and no caller was seen."""
    return timeline.library and any(one != NONE for _, one in options(load.map_location))


def is_published_weights(timeline: Timeline, load: CheckpointLoaded) -> bool:
    """A model's own code names the file outright. Nothing says on which device its publisher saved it."""
    calls = [context.name for context in load.context.enclosing("call")]
    if calls and calls[0].rpartition(".")[2] == "from_pretrained":
        return True
    function = timeline.editor(load).function
    if function and not called_names(function.body).isdisjoint(_DOWNLOADS):
        return True
    has_a_switch = function is not None and any(one.name == "pretrained" for one in function.parameters)
    return has_a_switch and all(string_of(path) is not None for _, path in options(load.path))


def looks_like_a_checkpoint(timeline: Timeline, load: CheckpointLoaded) -> bool:
    """For a load whose result was not seen to reach a `load_state_dict`."""
    result = load.result
    entries = [key for key in result.slots.values if isinstance(key, str)] if isinstance(result, Unknown) else []
    if any(map(_ENTRY.search, entries)):
        return True
    if _DATA.search(words_in(result)):
        return False
    if _is_followed_by_a_restore(timeline, load):
        return True
    names = words_in(result) + ("" if timeline.library else f" {words_in(load.path)}")
    return bool(_CHECKPOINT.search(names) or _WEIGHTS.search(names))


def resumes_training(load: CheckpointLoaded) -> bool:
    """By the name of a function on the way, or by what is read from the file. Other loads mostly serve inference."""
    calls = (context.name for context in load.context.enclosing("call"))
    entries = load.result.slots.values if isinstance(load.result, Unknown) else ()
    return any(_RESUMES.search(name) for name in (*calls, *entries) if isinstance(name, str))


def has_one_gpu_among_several(timeline: Timeline, load: CheckpointLoaded) -> Condition:
    """An NCCL rank works on one GPU even where the scan cannot tell which, unless it selects one on other paths."""
    unseen = NEVER if timeline.selections(load) else any_of(one.guard & one.nccl for one in timeline.of(GroupStarted))
    return timeline.owns_a_gpu(load) | unseen


def _is_followed_by_a_restore(timeline: Timeline, load: CheckpointLoaded) -> bool:
    """In the same function, of a state that was rebuilt key by key."""
    later = [one for one in (*timeline.of(CheckpointLoaded), *timeline.of(StateRestored)) if load.precedes(one)]
    following = min(later, key=lambda one: one.moment.order, default=None)
    return (
        isinstance(following, StateRestored)
        and following.context.nearest("call") is load.context.nearest("call")
        and bool(following.guard & load.guard)
        and 0 <= following.at.line - load.at.line <= MOST_LINES_TO_A_RESTORE
    )
