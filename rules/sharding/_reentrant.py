"""What the findings about re-entrant checkpointing share."""

from auditor.rule import Link, Patch, Timeline, patch
from auditor.rule.models import CheckpointingAsked


def mode_link(asked: CheckpointingAsked) -> Link:
    why = {"transformers": ", the default before Transformers 5.0", "torch": ", which is torch's default"}
    return Link(asked, f"checkpoints in re-entrant mode{why.get(asked.default_of, '')}")


def version_conditions(timeline: Timeline, asked: CheckpointingAsked) -> list[str]:
    return [timeline.version_clause("transformers")] if asked.default_of == "transformers" else []


def turn_off(timeline: Timeline, asked: CheckpointingAsked) -> Patch | None:
    """The other mode gives the same gradients, but refuses a function that does not recompute exactly."""
    editor = timeline.editor(asked)
    if asked.api == "torch" and timeline.at_least("torch", "2.1"):
        if editor.passes("use_reentrant") and not editor.is_literal("use_reentrant"):
            return None
        return patch("Turn the re-entrant mode off", editor.set_keyword("use_reentrant", "False"), safe=False)
    return None
