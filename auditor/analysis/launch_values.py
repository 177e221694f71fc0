"""What an input comes to under one launch command."""

from auditor.analysis.values import TRUE, Const, Unknown, Value, options
from auditor.model.launch import Launch
from auditor.sources.shell import UNKNOWN


def value_in(value: Value, launch: Launch | None) -> Value | None:
    """What the command passes for it, else its default, or None if that cannot be known.

    A constant's `at` is where it is written. Without a launch, every input has its default.
    """
    found = {_one_value(option, launch) for _, option in options(value)}
    return found.pop() if len(found) == 1 else None


def _one_value(value: Value, launch: Launch | None) -> Value | None:
    if not isinstance(value, Unknown):
        return value
    if value.input is None:
        return None
    if value.input.under:
        return value.input.under(launch)
    words = launch.arguments if launch else ()
    for word, following in zip(words, (*words[1:], None), strict=False):
        flag, equals, text = word.text.partition("=")
        if flag.startswith("--") and _name(flag) == _name(value.input.label):
            if not equals and (following is None or following.text.startswith("--")):
                return Const(TRUE.value, word.location)
            given = word if equals or following is None else following
            text = text if equals else given.text
            return None if UNKNOWN in text else Const(int(text) if text.isdecimal() else text, given.location)
    return value_in(value.input.default, launch) if value.input.default else None


def _name(flag: str) -> str:
    return flag.lstrip("-").replace("-", "_")
