"""A `device_map` that does not give each rank its own GPU."""

import re
from collections.abc import Iterator
from functools import partial

from auditor.rule import (
    LOCAL_RANK_ZERO,
    NONE,
    Condition,
    Const,
    Fault,
    Link,
    ModelLoaded,
    Patch,
    Rule,
    Scenario,
    Severity,
    Timeline,
    Zero3Enabled,
    lands_on_gpu_zero,
    options,
    patch,
    placements,
    when_equal,
)
from auditor.rule.devices import is_far_fetched, is_never_launched, line_in_own_file, on_ranks_or_near_them, spelled_at

from ._confirm import confirm_stray
from ._fixes import local_rank
from ._wording import SEEN_AS_A_STRAY

_STRATEGIES = ("auto", "balanced", "balanced_low_0", "sequential")
_DISTRIBUTION = re.compile(r"distributed|deepspeed|fsdp|ddp", re.IGNORECASE)
_PILE = "Every rank puts its copy of the model on the same GPU, which fills while the others stay empty."


def check(timeline: Timeline) -> Iterator[Fault]:
    for load in timeline.of(ModelLoaded):
        faults = (find(timeline, load) for find in (_under_zero3, _spread, _fixed, _too_early))
        if fault := next(filter(None, faults), None):
            yield fault


def _under_zero3(timeline: Timeline, load: ModelLoaded) -> Fault | None:
    found = placements(load.device_map)
    mapped = found["own"] | found["fixed"] | found["current"] | found["stale"] | _is_strategy(load)
    for zero3 in timeline.of(Zero3Enabled):
        when = zero3.guard & mapped & ~load.implied & ~when_equal(load.device_map, NONE)
        # A script may offer both, such as QLoRA and ZeRO-3, as alternatives.
        if not zero3.precedes(load) or not when or is_never_launched(timeline, when & load.guard):
            continue
        if scenario := timeline.on_several_ranks(load, when):
            message = "`device_map` cannot be used while ZeRO-3 is active"
            cost = "`from_pretrained` raises a `ValueError`, after the wait in the queue."
            return _fault(timeline, load, scenario, "error", message, cost, Link(zero3, "turns ZeRO-3 on"))
    return None


def _spread(timeline: Timeline, load: ModelLoaded) -> Fault | None:
    for when, value in options(load.device_map):
        if (
            isinstance(value, Const)
            and value.value in _STRATEGIES
            and (scenario := timeline.on_several_ranks(load, when.surely_on(load.guard)))
            and not is_far_fetched(timeline, scenario)
            and not (timeline.library and _is_dropped_for_ranks(load))
        ):
            # One process that spreads a model over its GPUs is just what the strategies are for.
            severity: Severity = "warning" if scenario.firm and timeline.trains else "note"
            message = f'`device_map="{value.value}"` spreads each rank\'s copy of the model over every GPU'
            cost = "Each GPU holds a context and a part of the model for every rank. Accelerate refuses to train it."
            return _fault(timeline, load, scenario, severity, message, cost)
    return None


def _fixed(timeline: Timeline, load: ModelLoaded) -> Fault | None:
    when = placements(load.device_map)["fixed"] & ~LOCAL_RANK_ZERO & ~timeline.sees_one_gpu(load)
    scenario = on_ranks_or_near_them(timeline, load, when)
    if not scenario or (scenario.hypothetical and load.at.path.endswith(".ipynb")):
        return None
    severity: Severity = "warning" if scenario.firm and timeline.trains else "note"
    return _fault(timeline, load, scenario, severity, "`device_map` names the same GPU on every rank", _PILE)


def _too_early(timeline: Timeline, load: ModelLoaded) -> Fault | None:
    early = lands_on_gpu_zero(timeline, load, load.device_map)
    if not early:
        return None
    implied = early.scenario.when.implies(load.implied)
    message = (
        "a quantised model with no `device_map` goes to the current device, which is still GPU 0 on every rank"
        if implied
        else "`device_map` uses the current device before it is selected, so it is GPU 0 on every rank"
    )
    # Asking for the current device shows that the script expects several.
    asked = early.stale_read is not None and not implied
    if is_far_fetched(timeline, early.scenario) and not asked:
        return None
    doubtful = early.unsure or (not early.scenario.firm and (implied or early.doubtful) and not asked)
    severity: Severity = "note" if doubtful else "warning"
    links = [link for link in early.links[1:] if not load.argument("device_map").contains(link.event.at)]
    return _fault(timeline, load, early.scenario, severity, message, _PILE, *links)


def _is_dropped_for_ranks(load: ModelLoaded) -> bool:
    """The code asks how it is distributed, and the scan cannot see which answers its callers give."""
    dropped = when_equal(load.device_map, NONE)
    if dropped and not dropped.clauses():
        return True  # under a test that the scan cannot name, which may be that very question
    cases = (dropped & when for when, _ in options(load.device_map))
    return any(_DISTRIBUTION.search(clause) for case in cases if case for clause in case.clauses())


def _is_strategy(load: ModelLoaded) -> Condition:
    return when_equal(load.device_map, *map(Const, _STRATEGIES))


def _fault(
    timeline: Timeline,
    load: ModelLoaded,
    scenario: Scenario,
    severity: Severity,
    message: str,
    cost: str,
    *more: Link,
) -> Fault | None:
    # A strategy suits a model that only serves. One fixed GPU suits no caller that has several ranks.
    is_pinned = timeline.library and bool(placements(load.device_map)["fixed"] & scenario.when)
    if not is_pinned and ((not timeline.trains and not scenario.firm) or (timeline.library and scenario.hypothetical)):
        return None
    at = load.argument("device_map")
    elsewhere = [place for when, place in load.written_at if when & scenario.when and not load.at.contains(place)]
    if default := spelled_at(load.device_map, scenario.when):
        elsewhere += [] if load.at.contains(default) else [default]
    origin = Link(load, "the map is set here", elsewhere[0], first=True) if elsewhere else None
    return Fault(
        at=line_in_own_file(timeline, load) or at,
        severity=severity,
        confidence="high" if scenario.firm else "medium",
        message=message,
        cost=cost,
        fix="Remove `device_map`. DeepSpeed places the partitions itself." if severity == "error" else None,
        chain=timeline.chain(scenario.link, origin, *more, Link(load, "runs on every rank", at, traced=True)),
        conditions=timeline.conditions_of(scenario, load),
        witnesses=[load.at],
        patch=_remap(timeline, load, scenario, under_zero3=severity == "error"),
    )


def _remap(timeline: Timeline, load: ModelLoaded, scenario: Scenario, *, under_zero3: bool) -> Patch | None:
    editor = timeline.editor(load)
    if under_zero3:
        # Without ZeRO-3 the same line may need its map.
        always = any(load.guard.implies(zero3.guard) for zero3 in timeline.of(Zero3Enabled))
        return patch("Remove `device_map`", editor.remove_keyword("device_map"), safe=always)
    written_here = editor.is_literal("device_map") if editor.passes("device_map") else load.guard.implies(load.implied)
    if not written_here or load.context.nearest("process"):
        return None
    rank, imported = local_rank(editor, or_zero=True)
    edits = editor.set_keyword("device_map", f"{{{editor.quoted('')}: {rank}}}")
    # A single process that needs a strategy or another GPU would lose it. Under SLURM Lightning sets no `LOCAL_RANK`.
    was_gpu_zero = not _is_strategy(load) and not placements(load.device_map)["fixed"]
    safe = was_gpu_zero and scenario.evidence.launcher != "lightning"
    return patch("Map the whole model to the rank's GPU", edits, imported, safe=safe)


RULE = Rule(
    id="device-map",
    family="device",
    summary="`device_map` does not give each rank its own GPU",
    explanation="""
        In data-parallel training each rank needs a whole copy of the model on its own GPU. `device_map="auto"` and
        the other strategies spread each copy over every visible GPU. A fixed index puts all copies on one.

        `{"": torch.cuda.current_device()}` is right only once the device is selected. It is not at module level, in
        a LightningModule's `__init__`, or before `TrainingArguments` or `Accelerator()` is built. A quantised model
        with no map behaves the same way. Under ZeRO-3 any map raises an error.
    """,
    silent="""
        A single process; no map; a map to the local rank; a strategy that is replaced when the world size exceeds 1;
        `current_device()` after the selection, as in Lightning's `configure_model`; `device_map="cuda"` where
        Transformers takes it for the local rank; a map and ZeRO-3 that no launch command combines. When no command
        launches the script as several ranks, a fixed index is only a note, and so is the rest if the code around it
        mentions ranks.
    """,
    fix='Remove `device_map`, or map the whole model to the local rank: `{"": PartialState().local_process_index}`.',
    bad="""
        arguments = TrainingArguments("out", deepspeed="zero2.json")
        model = AutoModelForCausalLM.from_pretrained("gpt2", device_map="auto")
        Trainer(model, arguments).train()
    """,
    good="""
        arguments = TrainingArguments("out", deepspeed="zero2.json")
        model = AutoModelForCausalLM.from_pretrained("gpt2", device_map={"": arguments.local_process_index})
        Trainer(model, arguments).train()
    """,
    confirmation=SEEN_AS_A_STRAY,
    sources=(
        "https://github.com/huggingface/transformers/issues/31557",
        "https://github.com/locuslab/open-unlearning/issues/38",
    ),
    check=check,
    confirm=partial(confirm_stray, on_any_gpu=True, at_an_argument=True),
)
